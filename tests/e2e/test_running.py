"""Plans through the installed command, on the embedded server."""

import json
import os
import pty
import signal
import stat
import subprocess

import pytest

from support.cli import alive, outputs, reasons, states, until

HOSTILE = "$(touch pwned) `touch pwned`; ' \" ${{ 1 + 1 }} \x1b[2J <b>[red]"


def test_outputs_flow_between_commands_and_functions(cli):
    cli.write(
        "report.py",
        """
        import json, os
        from pydantic import BaseModel

        class Order(BaseModel):
            price: float

        def total(path: str, orders: list[Order]) -> dict:
            print("adding up")
            return {"sum": sum(o.price for o in orders), "same": len(json.load(open(path))), "env": os.getenv("E")}

        async def double(n: float) -> float:
            assert "E" not in os.environ
            return 2 * n
        """,
    )
    status = cli.run(
        """
        goal: Add up
        inputs: {version: "1.0"}
        done_when: [{expr: nodes.no.output == 7.0}]
        nodes:
          on:
            run: |
              echo '[{"price": 1}, {"price": 2.5}]' | tee orders.json
              echo just a note > /dev/stderr
            output: json
            post: [{file: orders.json, schema: {type: array}}]
          total:
            needs: [on]
            call: report:total
            env: {E: "v${{ inputs.version }}"}
            with: {path: orders.json, orders: "${{ nodes.on.output }}"}
            post: [{expr: output.sum > 0}]
          no: {needs: total, call: "report:double", with: {n: "${{ nodes.total.output.sum }}"}}
          grep: {run: [grep, -c, absent, plan.json], exit: [1, 2]}
          skipped: {run: touch ran, when: "inputs.version != '1.10'"}
          after: {run: echo went on, needs: skipped}
        """,
        "--input",
        "version=1.10",
    )
    assert (status["status"], set(states(status).values())) == ("verified", {"verified"})
    assert outputs(status)["total"] == {"sum": 3.5, "same": 2, "env": "v1.10"}
    assert status["nodes"]["on"]["evidence"]["notes"] == ["just a note"]
    assert len(status["nodes"]["on"]["evidence"]["digests"]["orders.json"]) == 64
    assert status["nodes"]["skipped"]["skipped"] and not (cli.dir / "ran").exists()
    assert cli("logs", cli.id, "total").stdout == "adding up\n"
    assert cli.status() == status


def test_for_each_gathers_in_order_and_each_item_climbs_its_own_ladder(cli):
    status = cli.run("""
        nodes:
          list: {run: "echo '[3, 0, 2, 1]'", output: json}
          each:
            needs: list
            for_each: nodes.list.output
            when: item != 1
            env: {N: "${{ item }}"}
            run: sleep 0.$N; echo $((6 / N))
            output: json
            fallbacks: [{run: echo -1}]
          none: {for_each: [], run: "false"}
          use: {needs: [each, none], run: [echo, "${{ nodes.each.output }}", "${{ nodes.none.output }}"]}
    """)
    assert outputs(status)["use"] == "[2, -1, 3, null] []"
    assert [status["nodes"][f"each[{index}]"]["attempts"] for index in range(4)] == [1, 2, 1, 0]


def test_parallel_is_a_ceiling_and_branches_do_not_wait_for_each_other(cli):
    status = cli.run("""
        parallel: 3
        nodes:
          slow: {run: "until [ -e last ]; do sleep 0.02; done"}
          each: {for_each: [1, 2, 3, 4, 5, 6], run: "echo + >> log; sleep 0.15; echo - >> log"}
          last: {needs: each, run: touch last}
    """)
    running = [cli.lines("log")[:n].count("+") - cli.lines("log")[:n].count("-") for n in range(13)]
    assert (status["status"], max(running)) == ("verified", 2)


def test_the_idempotency_key_is_stable_across_retries_and_differs_between_nodes(cli):
    cli.run("""
        nodes:
          a: {run: 'echo $REPLAN_IDEMPOTENCY_KEY >> keys; [ $(wc -l < keys) = 3 ]', retries: 2}
          b: {run: 'echo $REPLAN_IDEMPOTENCY_KEY >> keys', needs: a}
    """)
    first, second, third, other = cli.lines("keys")
    assert first == second == third != other


def test_a_time_out_ends_the_whole_process_group(cli):
    cli.write(
        "slow.py", "import os, time\ndef nap():\n    open('host', 'w').write(str(os.getpid()))\n    time.sleep(99)"
    )
    status = cli.run(
        """
        nodes:
          command: {run: "trap '' TERM; sleep 99 & echo $! > child; wait", timeout: 500ms}
          function: {call: "slow:nap", timeout: 3}
        """,
        code=3,
    )
    assert [node["facts"][0]["actual"] for node in status["nodes"].values()] == ["timed out"] * 2
    until(lambda: not alive(int(cli.lines("child")[0])) and not alive(int(cli.lines("host")[0])), 5)


def test_a_server_left_in_the_background_does_not_hold_its_node(cli):
    status = cli.run("nodes: {a: {run: 'sleep 60 & echo $!'}}")
    pid = int(outputs(status)["a"])
    assert alive(pid)
    os.kill(pid, signal.SIGKILL)


def test_each_way_to_fail_gives_facts(cli):
    cli.write(
        "f.py",
        "import os\ndef typed(n: int) -> int: return 'x'\ndef boom(): raise KeyError('k')\ndef die(): os._exit(1)",
    )
    status = cli.run(
        """
        nodes:
          pipe: {run: "false | cat; echo unreachable"}
          program: {run: [no-such-program]}
          folder: {run: "true", cwd: nowhere}
          json: {run: echo nope, output: json}
          argument: {call: "f:typed", with: {n: many}}
          result: {call: "f:typed", with: {n: 1}}
          raises: {call: "f:boom"}
          absent: {call: "f:absent"}
          dies: {call: "f:die"}
          text: {run: echo words}
          key: {needs: text, run: [echo, "${{ nodes.text.output.sum }}"]}
          list: {needs: text, for_each: nodes.text.output, run: "true"}
          when: {when: "'yes'", run: "true"}
        """,
        code=3,
    )
    expected = {
        "pipe": "exit 1",
        "program": "no-such-program",
        "folder": "nowhere",
        "json": "nope",
        "argument": "many",
        "result": "integer",
        "raises": "KeyError",
        "absent": "no attribute 'absent'",
        "dies": "its process died",
        "key": "`output: json` would parse it",
        "list": "a list",
        "when": "true or false",
    }
    facts = {each["node"]: json.dumps(each["facts"]) for each in status["escalations"]}
    assert {id: wanted if wanted in facts[id] else facts[id] for id, wanted in expected.items()} == expected
    assert ("dies", "in_doubt") in reasons(status)
    assert "Traceback" in cli("logs", cli.id, "raises").stdout


def test_http_sends_one_request_with_the_key_and_values_stay_in_their_place(cli, site):
    site.replies = {"/a%2F..%3Fb": [(200, "application/json", '{"id": 7}')], "/pay": [None]}
    status = cli.run(
        """
        inputs: {base: "", part: "a/..?b"}
        nodes:
          get: {http: "${{ inputs.base }}/${{ inputs.part }}"}
          pay:
            needs: get
            retries: 3
            http: {url: "${{ inputs.base }}/pay", json: {id: "${{ nodes.get.output.id }}"}}
          missing: {http: "${{ inputs.base }}/missing"}
        """,
        f"--input=base={site.url}",
        code=3,
    )
    assert sorted(reasons(status)) == [("missing", "exhausted"), ("pay", "in_doubt")]
    ((_, _, headers, body),) = [request for request in site.requests if request[0] == "POST"]
    assert (json.loads(body), len(headers["idempotency-key"])) == ({"id": 7}, 32)


def test_a_hostile_value_stays_text(cli):
    plan = {
        "goal": HOSTILE,
        "inputs": {"v": ""},
        "nodes": {
            "env": {"goal": HOSTILE + "\n", "run": 'printf %s "$V"', "env": {"V": "${{ inputs.v }}"}},
            "argv": {"needs": "env", "run": ["printf", "%s", "${{ nodes.env.output }}"]},
            "fails": {"run": 'echo "$V" >&2; false', "env": {"V": "${{ inputs.v }}"}},
        },
    }
    cli.write("plan.yaml", plan)
    shown = cli("run", "plan.yaml", "--id", cli.id, "-i", f"v={HOSTILE}", code=3).stderr
    assert outputs(cli.status())["argv"] == HOSTILE
    assert not (cli.dir / "pwned").exists()
    for command in (["status", cli.id], ["history", cli.id], ["inbox"], ["runs"], ["graph", cli.id, "-f", "dot"]):
        shown += cli(*command).stdout
    assert "\x1b" not in shown and "\\x1b[2J <b>[red]" in shown
    label = cli("graph", cli.id).stdout.splitlines()[1]
    assert label.count('"') == 2 and "<b>" not in label


def test_a_secret_is_in_no_file_of_the_home(fresh, site):
    secret = 'tok-3n"Zq:/81xY'
    fresh.write("f.py", "import os\ndef leak(v):\n    print(v)\n    raise ValueError(os.environ['TOKEN'])")
    status = fresh.run(
        f"""
        secrets: [TOKEN]
        nodes:
          prints: {{run: 'printf %s "${{TOKEN:0:5}}"; sleep 0.1; echo "${{TOKEN:5}}"; echo "$TOKEN" | tee t >&2'}}
          uses: {{needs: prints, run: '[ "$V" = "$TOKEN" ]', env: {{V: "${{{{ nodes.prints.output }}}}"}}}}
          raises: {{call: "f:leak", with: {{v: "${{{{ secrets.TOKEN }}}}"}}}}
          check: {{needs: prints, run: "true", post: [{{file: t, contains: absent}}]}}
          web: {{http: "{site.url}/x?t=${{{{ secrets.TOKEN }}}}"}}
        """,
        env={"TOKEN": secret},
        code=3,
    )
    assert states(status)["uses"] == "verified"
    assert outputs(status)["prints"].startswith("[secret TOKEN")
    refused = fresh("resolve", fresh.id, "e1", "--run", f"echo {secret}", env={"TOKEN": secret}, code=2)
    assert "holds the value of the secret TOKEN" in refused.stderr
    fresh.write("other.yaml", "{secrets: [TOKEN], inputs: {t: ''}, nodes: {a: {run: 'true'}}}")
    fresh("run", "other.yaml", "-i", f"t={secret}", env={"TOKEN": secret}, code=2)
    assert "which is not set here" in fresh("resolve", fresh.id, "e1", "--retry", code=2).stderr
    files = [file for file in fresh.home.rglob("*") if file.is_file()]
    assert len(files) > 10
    assert [file for file in files if b"81xY" in file.read_bytes()] == []
    assert stat.S_IMODE(fresh.home.stat().st_mode) == 0o700


def test_the_same_id_joins_the_run_and_another_plan_is_refused(cli):
    plan = "nodes: {a: {run: 'echo x >> log; until [ -e go ]; do sleep 0.02; done'}}"
    first, second = cli.launch(plan), cli.launch(plan)
    until(lambda: cli.lines("log"))
    assert cli.status()["status"] == "running"
    cli.write("go", "")
    assert [json.loads(cli.finish(each).stdout)["status"] for each in (first, second)] == ["verified"] * 2
    assert cli.run(plan)["status"] == "verified"
    assert cli.lines("log") == ["x"]
    assert "another plan" in cli.run("nodes: {b: {run: x}}", code=2)["errors"][0]["message"]


def test_each_run_sees_the_environment_of_its_own_command(cli):
    cli.write("plan.yaml", "nodes: {a: {run: sleep 0.5}, b: {needs: a, run: echo $WHO}}")
    runs = {who: cli.start("run", "plan.yaml", "--json", env={"WHO": who}) for who in ("one", "two")}
    assert all(outputs(json.loads(cli.finish(run).stdout))["b"] == who for who, run in runs.items())


@pytest.mark.slow
def test_detach_returns_at_once_and_cancel_ends_the_process_group(cli):
    cli.write(
        "plan.yaml",
        "nodes: {z: {run: 'true'}, a: {needs: z, run: 'sleep 99 & echo $! > pid; wait'}, b: {needs: a, run: x}}",
    )
    assert cli("run", "plan.yaml", "--id", cli.id, "--detach").stdout == f"{cli.id}\n"
    pid = int(until(lambda: cli.lines("pid"))[0])
    status = cli.json("cancel", cli.id, "--note", "wrong week")
    assert (status["status"], states(status)) == ("aborted", {"z": "verified", "a": "failed", "b": "invalidated"})
    assert not alive(pid)
    assert "wrong week" in cli("history", cli.id).stdout
    cli("resume", cli.id, code=1)
    assert "has ended" in cli("cancel", cli.id, code=2).stderr


def test_ctrl_c_says_how_to_resume_and_the_command_runs_on(fresh):
    run = fresh.launch(
        "nodes: {a: {run: 'echo x >> log; until [ -e go ]; do sleep 0.02; done; echo done'}}", start_new_session=True
    )
    until(lambda: fresh.lines("log"))
    os.killpg(run.pid, signal.SIGINT)
    assert f"replan resume {fresh.id}" in fresh.finish(run, 130).stderr
    assert fresh.json("runs")[0]["status"] == "interrupted"
    fresh.write("go", "")
    assert (outputs(fresh.json("resume")), fresh.lines("log")) == ({"a": "done"}, ["x"])
    assert "no run to resume" in fresh("resume", code=2).stderr


def test_a_terminal_gets_the_live_graph_and_a_pipe_plain_lines(cli):
    cli.write("plan.yaml", "nodes: {a: {run: 'until rm go; do sleep 0.02; done'}, b: {needs: a, run: 'true'}}")
    cli.write("go", "")
    piped = cli("run", "plan.yaml", "--id", cli.id)
    assert (piped.stdout, "\x1b" in piped.stderr) == ("", False)
    assert f"{cli.id} b: verified" in piped.stderr
    ours, theirs = pty.openpty()
    run = cli.start("run", "plan.yaml", stderr=theirs, stdout=subprocess.DEVNULL, env={"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            screen += os.read(ours, 65536)
            if b"executing" in screen:
                cli.write("go", "")
    assert run.wait() == 0
    assert all(part in screen.decode() for part in ("executing", "✓", "← a", "2 verified"))


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_bad_plan_starts_nothing(fresh, command):
    fresh.write("plan.yaml", "nodes:\n  a:\n    run: touch ran\n  b:\n    rnu: x\n    needs: [c]\n")
    lines = fresh(command, "plan.yaml", code=2).stderr.splitlines()
    assert [line.partition(": ")[0] for line in lines] == ["plan.yaml:4", "plan.yaml:5", "plan.yaml:6", "3 errors"]
    assert [error["line"] for error in fresh.json(command, "plan.yaml", code=2)["errors"]] == [4, 5, 6]
    assert not fresh.home.exists() and not (fresh.dir / "ran").exists()


def test_a_plan_saved_on_windows_reads_the_same(cli):
    (cli.dir / "plan.yaml").write_bytes(b"\xef\xbb\xbfnodes:\r\n  a:\r\n    run: |\r\n      echo 1\r\n      echo 2\r\n")
    assert outputs(cli.json("run", "plan.yaml")) == {"a": "1\n2"}


def test_unknown_names_are_refused(cli):
    cli.run("nodes: {fetch: {run: 'true'}}")
    assert "cannot read it" in cli("run", "absent.yaml", code=2).stderr
    assert "there is no run 'absent'" in cli("status", "absent", code=2).stderr
    assert "did you mean 'fetch'" in cli("logs", cli.id, "fecth", code=2).stderr
    assert "is not a folder" in cli("run", "plan.yaml", "--workspace", "absent", code=2).stderr


def test_schema_and_graph_of_a_plan(cli):
    cli.write("plan.yaml", "nodes: {a: {run: x}, end: {run: x, needs: a}}")
    assert "needs" in cli.json("schema")["$defs"]["Node"]["properties"]
    assert cli("graph", "plan.yaml").stdout == 'flowchart TD\n  n0["a"]\n  n1["end"]\n  n0 --> n1\n'
    assert "n0 -> n1;" in cli("graph", "plan.yaml", "--format", "dot").stdout
    assert cli.json("graph", "plan.yaml")["edges"] == [["a", "end"]]
