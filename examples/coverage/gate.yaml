prompt: >-
  Write pytest tests for the function ${{ item }} in shipping.py. They must pass, run every line of the function, and
  assert what it returns. Submit the text of the test file.
example:
  test: |
    from shipping import price

    def test_a_light_parcel():
        assert price(500) == 400
tries: 3
post:
  - schema:
      type: object
      required: [test]
      properties: {test: {type: string, maxLength: 30000}}
  - cmd: [python3, check_coverage.py, shipping.py]
    env: {FUNCTION: "${{ item }}", TEST: "${{ output.test }}"}
    timeout: 2m
