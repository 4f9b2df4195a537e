"""`replan mcp`: what an agent may do and see over MCP."""
