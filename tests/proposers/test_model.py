"""The model proposer, against a scripted provider on loopback and, when one is named, a real model."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import jsonschema
import pytest
from proposers.fake_provider import Drops, FakeProvider, Hangs, Refuses, Says
from proposers.samples import BRIDGE, GENERATE, GOOD, REPAIR

from replan.activities.processes.control import Cancelled, Control, Detached
from replan.activities.proposers.base import Outage, Reply, Usage
from replan.activities.proposers.model import ModelProposer
from replan.planner.errors import BadInput
from replan.planner.sampling.briefs import model_settings

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sampling parameters", "ignore::pydantic_ai.exceptions.DeprecatedModelWarning"
)


@pytest.fixture
def provider(monkeypatch):
    """Hosted providers' addresses are pointed at it too, so that no test can leave loopback."""
    with FakeProvider(Says({"reply": GOOD})) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.origin)
        monkeypatch.setenv("OPENAI_API_KEY", "hosted-key")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "hosted-key")
        monkeypatch.delenv("REPLAN_API_KEY", raising=False)
        yield provider


def draw(provider, step=None, request=REPAIR, *, model="small", hosted=False, control=None, timeout=20):
    provider.script = [step] if step else provider.script
    proposer = ModelProposer(model, None if hosted else provider.url, control or Control())
    return proposer.draw(request, max_tokens=77, timeout=timeout)


def outage(provider, step, **options):
    with pytest.raises(Outage) as raised:
        draw(provider, step, **options)
    assert len(provider.requests) == 1
    return raised.value


@pytest.mark.parametrize("content", [{"reply": GOOD}, GOOD, f"```json\n{json.dumps(GOOD)}\n```"])
def test_a_good_reply_takes_one_request(provider, content):
    assert draw(provider, Says(content)) == Reply(GOOD, None, Usage(100, 20, None))
    assert [request.path for request in provider.requests] == ["/v1/chat/completions"]


def test_the_request_is_constrained_and_shows_the_example(provider):
    draw(provider, request=BRIDGE, model="openai:qwen3:8b")
    body = provider.requests[0].body
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("qwen3:8b", 77, 0)
    schema = body["response_format"]["json_schema"]["schema"]
    assert schema["type"] == "object"
    jsonschema.validate({"reply": BRIDGE["example"]}, schema)
    prompt = "\n".join(message["content"] for message in body["messages"])
    for part in ('{"reply":{"nodes":', "cp dta.csv", "expected exit 0, got exit 1", BRIDGE["rules"][0]):
        assert part in prompt


def test_samples_drawn_at_once_differ_in_seed(provider):
    proposer = ModelProposer("small", provider.url, Control())
    with ThreadPoolExecutor() as pool:
        requests = [REPAIR | {"settings": model_settings(None, sample, 0)} for sample in range(4)]
        replies = pool.map(lambda request: proposer.draw(request, max_tokens=9, timeout=20), requests)
    assert [reply.value for reply in replies] == [GOOD] * 4
    sent = sorted((request.body["seed"], request.body["temperature"] > 0) for request in provider.requests)
    assert sent == [(0, False), (1, True), (2, True), (3, True)]


@pytest.mark.parametrize(
    ("says", "flaw"),
    [
        (Says("Sure! Try make."), "not JSON"),
        (Says('{"action": {"run": "rm -r build'), "not JSON"),
        (Says(GOOD, cut_off=True), "cut off"),
        (Says(""), "empty"),
        (Says({"action": "x" * 2**20}), "larger than 1 MB"),
    ],
)
def test_a_flawed_reply_has_no_value_and_is_paid_for(provider, says, flaw):
    reply = draw(provider, says)
    assert (reply.value, reply.usage, len(provider.requests)) == (None, Usage(100, 20), 1)
    assert flaw in reply.flaw


def test_one_file_is_asked_for_in_plain_text_and_is_whole_or_nothing(provider):
    block = "```python\nx = 1\n```"
    assert draw(provider, Says(block), GENERATE).value == {"files": {"f.py": "x = 1\n"}}
    assert "response_format" not in provider.requests[0].body
    assert draw(provider, Says(block, cut_off=True), GENERATE).value is None


@pytest.mark.parametrize(
    ("model", "settings", "sent"),
    [
        ("small", {"thinking": "low"}, {"reasoning_effort": "low", "temperature": 0.5, "seed": 7}),
        ("small", {"thinking": False}, {"reasoning_effort": "none", "temperature": 0.5}),
        ("small", {}, {"reasoning_effort": None, "temperature": 0.5}),
        ("openai:gpt-4o", {}, {"temperature": 0.5}),
        ("openai:gpt-6.1-sol", {"thinking": "low"}, {"reasoning": {"effort": "low", "context": "all_turns"}}),
        ("anthropic:claude-sonnet-4-6", {"thinking": "low"}, {"output_config": {"effort": "low"}}),
    ],
)
def test_settings_reach_the_provider(provider, model, settings, sent):
    request = GENERATE | {"settings": {"temperature": 0.5, "seed": 7} | settings}
    assert draw(provider, Says("```\nx\n```"), request, model=model, hosted=":" in model).value
    assert {key: provider.requests[0].body.get(key) for key in sent} == sent


def test_a_model_cannot_report_its_own_usage(provider):
    assert draw(provider, Says(GOOD | {"usage": {"input_tokens": 1}})) == Reply(GOOD, None, Usage(100, 20))


def test_missing_usage_is_estimated(provider):
    usage = draw(provider, Says(GOOD, usage=None)).usage
    assert usage.input_tokens > 100
    assert usage.output_tokens > 10


def test_a_completion_with_no_choices_is_an_outage_and_keeps_its_usage(provider):
    usage = {"prompt_tokens": 50, "completion_tokens": 3, "total_tokens": 53}
    body = {"id": "c", "object": "chat.completion", "created": 1, "model": "small", "choices": [], "usage": usage}
    error = outage(provider, Refuses(200, body))
    assert (error.permanent, error.usage) == (False, Usage(50, 3))


def test_a_spent_quota_is_not_waited_for(provider):
    assert outage(provider, Refuses(429, {"error": {"code": "insufficient_quota", "message": "none left"}})).permanent


@pytest.mark.parametrize(
    ("status", "permanent"), [(429, False), (500, False), (503, False), (401, True), (403, True), (404, True)]
)
def test_a_refusal_is_an_outage_and_is_not_retried(provider, status, permanent):
    error = outage(provider, Refuses(status))
    assert (error.permanent, error.retry_after, error.usage) == (permanent, None, Usage())
    assert str(status) in str(error)


def test_retry_after_is_passed_on(provider):
    assert outage(provider, Refuses(429, headers={"Retry-After": "7"})).retry_after == 7


def test_a_web_page_is_a_passing_outage(provider):
    assert not outage(provider, Refuses(200, "<html>Please wait</html>")).permanent


@pytest.mark.parametrize("kind", [{"code": "context_length_exceeded"}, {"type": "exceed_context_size_error"}])
def test_a_prompt_that_is_too_long_spoils_only_its_sample(provider, kind):
    error = {"message": "over the context length"} | kind
    assert "context length" in draw(provider, Refuses(400, {"error": error})).flaw


@pytest.mark.parametrize("step", [Hangs(), Drops()])
def test_silence_is_a_passing_outage_that_costs_the_prompt(provider, step):
    draw(provider)  # The first call imports much of the SDK.
    provider.requests.clear()
    error = outage(provider, step, timeout=1)
    assert not error.permanent
    assert error.usage.input_tokens > 100
    assert error.usage.output_tokens == 77 * isinstance(step, Hangs)


def test_no_connection_is_a_passing_outage_that_costs_nothing():
    with FakeProvider() as gone:
        pass
    with pytest.raises(Outage) as raised:
        draw(gone)
    assert (raised.value.permanent, raised.value.usage) == (False, Usage())


@pytest.mark.parametrize(("stop", "error"), [(Control.cancel, Cancelled), (lambda it: it.leave(0.1), Detached)])
def test_a_call_is_abandoned_when_control_says_so(provider, stop, error):
    control, began = Control(), time.monotonic()
    with pytest.raises(error):
        draw(provider, lambda _: stop(control) or Hangs(), control=control)
    assert time.monotonic() - began < 10


def test_a_leaving_worker_waits_for_a_reply_that_is_near(provider):
    control = Control()
    step = lambda _: control.leave(10) or threading.Event().wait(0.2) or Says(GOOD)  # noqa: E731
    assert draw(provider, step, control=control).value == GOOD


def test_openai_credentials_never_go_to_another_server(provider, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "hosted-value")
    draw(provider, model="openai:gpt-4o")
    assert "hosted" not in str(provider.requests[0].headers)


def test_replan_api_key_is_sent_and_never_quoted(provider, monkeypatch):
    monkeypatch.setenv("REPLAN_API_KEY", "own-key")
    error = outage(provider, Refuses(401, {"error": {"message": "bad key own-key"}}))
    assert provider.requests[0].headers["authorization"] == "Bearer own-key"
    assert "own-key" not in str(error)


@pytest.mark.parametrize("model", ["openai:gpt-6.1-sol", "anthropic:claude-sonnet-4-6"])
class TestHostedDialects:
    def test_a_closed_schema_is_native_and_priced(self, provider, model):
        reply = draw(provider, model=model, hosted=True)
        assert reply.value == GOOD
        assert reply.usage.usd == ModelProposer(model, None, Control()).price(100, 20) > 0
        assert '"json_schema"' in json.dumps(provider.requests[0].body)

    def test_free_keys_go_through_a_tool_and_stay_free(self, provider, model):
        reply = draw(provider, Says({"reply": BRIDGE["example"]}), BRIDGE, model=model, hosted=True)
        assert reply.value == BRIDGE["example"]
        [tool] = provider.requests[0].body["tools"]
        jsonschema.validate({"reply": BRIDGE["example"]}, tool.get("input_schema") or tool["parameters"])

    def test_cut_off(self, provider, model):
        assert "cut off" in draw(provider, Says(GOOD, cut_off=True), model=model, hosted=True).flaw

    @pytest.mark.parametrize("body", [{}, []])
    def test_json_of_another_shape_is_a_passing_outage(self, provider, model, body):
        assert not outage(provider, Refuses(200, body), model=model, hosted=True).permanent

    def test_no_retries(self, provider, model):
        assert not outage(provider, Refuses(500), model=model, hosted=True).permanent


def test_ones_own_server_has_no_price(provider):
    assert ModelProposer("gpt-4o", provider.url, Control()).price(100, 20) is None


@pytest.mark.parametrize(
    ("model", "base_url", "message"),
    [
        ("nobody:small", None, "nobody:small"),
        ("small", None, "PROVIDER:NAME"),
        ("test", None, "PROVIDER:NAME"),
        ("anthropic:claude-sonnet-4-6", None, "Set the `ANTHROPIC_API_KEY` environment variable$"),
        ("small", "127.0.0.1:8080", "base URL"),
        pytest.param("groq:small", None, "install", marks=pytest.mark.skipif(find_spec("groq"), reason="has groq")),
    ],
)
def test_a_bad_setting_is_refused_before_any_request(provider, monkeypatch, model, base_url, message):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    proposer = ModelProposer(model, base_url, Control())
    with pytest.raises(BadInput, match=message):
        proposer.check()
    with pytest.raises(Outage) as raised:
        proposer.draw(REPAIR, max_tokens=9, timeout=5)
    assert raised.value.permanent
    assert not provider.requests


@pytest.mark.skipif(
    not os.environ.get("REPLAN_TEST_MODEL_URL"), reason="set REPLAN_TEST_MODEL_URL to a real model's base URL"
)
def test_a_real_model_over_the_wire():
    proposer = ModelProposer(
        os.environ.get("REPLAN_TEST_MODEL", "local"), os.environ["REPLAN_TEST_MODEL_URL"], Control()
    )
    reply = proposer.draw(REPAIR, max_tokens=200, timeout=150)
    jsonschema.validate(reply.value, REPAIR["schema"])
    assert 0 < reply.usage.input_tokens <= proposer.estimate_tokens(REPAIR)
    short = proposer.draw(REPAIR, max_tokens=3, timeout=150)
    assert (short.value, short.usage.output_tokens) == (None, 3)
    assert "cut off" in short.flaw
