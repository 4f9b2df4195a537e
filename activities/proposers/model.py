"""A language model as a proposer, through pydantic-ai. This takes a second to import, so import it late."""

import os
import re
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import genai_prices
from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from replan.activities.processes.background import Background, result
from replan.activities.processes.control import Control
from replan.activities.proposers import blocks, prompt, schemas
from replan.activities.proposers.base import Outage, Reply, Request, Usage, count, read, timed_out
from replan.activities.proposers.wording import compact
from replan.planner.errors import BadInput

_FRAMING_TOKENS = 64
"""What a chat template adds around the messages."""
_HOSTED_FRAMING_TOKENS = 600
"""A hosted provider also adds its own words on tools or structured output."""
_PASSING_STATUSES = (408, 409, 425, 429)
_UNFINISHED = {
    "length": "the reply was cut off at the token limit",
    "content_filter": "the provider withheld the reply",
    "error": "the reply was cut off by an error of the provider",
}

# A reasoning model takes no temperature. pydantic-ai drops it, and warns of a setting that our user never made.
warnings.filterwarnings("ignore", message="Sampling parameters", category=UserWarning)


class ModelProposer:
    """`PROVIDER:NAME`, or with `base_url` a model of any OpenAI-compatible server."""

    def __init__(self, model: str, base_url: str | None, control: Control) -> None:
        self._name = model
        self._base_url = base_url
        self._control = control
        self._background = Background()

    def check(self) -> None:
        """Raise BadInput for a model that cannot be used as it is set up. Nothing is sent."""
        _ = self._model

    def estimate_tokens(self, request: Request) -> int:
        """A generous guess at the input tokens of a draw."""
        request = schemas.wrapped(request)
        shown = prompt.render(request)
        tokens = _tokens_in(shown.instructions + shown.question)
        if self._base_url:  # Such a server turns the schema into a grammar, which costs no tokens.
            return tokens + _FRAMING_TOKENS
        return tokens + _tokens_in(compact(request["schema"])) + _HOSTED_FRAMING_TOKENS

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        """In US dollars, or None when the price is not known."""
        return self._price(RequestUsage(input_tokens=input_tokens, output_tokens=output_tokens))

    def draw(self, request: Request, *, max_tokens: int, timeout: float) -> Reply:
        self._control.check()
        try:
            self.check()
        except BadInput as error:
            raise Outage(str(error), permanent=True) from None
        try:
            response = result(self._background.start(self._ask(request, max_tokens, timeout)), self._control, timeout)
        except TimeoutError:  # The provider may go on to the end of the reply, and charge for it.
            usage = self._usage(self.estimate_tokens(request), max_tokens)
            raise Outage(f"{self._name} {timed_out(timeout)}", usage=usage) from None
        except (exceptions.AgentRunError, exceptions.UserError) as error:
            return self._failure(error, request)
        return self._reply(response, request)

    @cached_property
    def _model(self) -> Model:
        try:
            if self._base_url:
                return _compatible(self._name.removeprefix("openai:"), self._base_url)
            if not re.fullmatch(r"[^:]+:.+", self._name):
                raise BadInput(f"name the model as PROVIDER:NAME, or give its server's base URL; got '{self._name}'")
            return infer_model(self._name)
        except (exceptions.UserError, ImportError, ValueError) as error:
            # Its advice on what to pass in Python is of no use to someone who only names a model.
            cause = re.sub(r" or pass it via .*", "", str(error), flags=re.DOTALL)
            raise BadInput(f"cannot use the model {self._name}: {cause}") from None

    async def _ask(self, request: Request, max_tokens: int, timeout: float) -> ModelResponse:
        request = schemas.wrapped(request)
        shown = prompt.render(request)
        settings: ModelSettings = request.get("settings", {}) | ModelSettings(
            max_tokens=max_tokens,
            max_retries=0,
            timeout=timeout + 1,  # Only so that the SDK's own limit does not come before ours.
        )
        messages = [ModelRequest.user_text_prompt(shown.question, instructions=shown.instructions)]
        form = None if blocks.wanted_file(request) else self._constraint(request["schema"])
        async with self._model as model:
            try:
                return await model_request(model, messages, model_settings=settings, model_request_parameters=form)
            except (TypeError, AttributeError) as error:  # The SDKs do not validate the JSON that they are sent.
                raise exceptions.ModelAPIError(self._name, f"the reply is not the API's: {error}") from None

    def _constraint(self, schema: dict[str, Any]) -> ModelRequestParameters:
        profile, output = self._model.profile, OutputObjectDefinition(schema, name="reply")
        # A hosted provider's native mode closes every object, which would leave `nodes` always empty.
        if self._base_url or (profile.get("supports_json_schema_output") and not schemas.has_free_keys(schema)):
            return ModelRequestParameters(output_mode="native", output_object=output)
        if not profile.get("supports_tools", True):
            return ModelRequestParameters(output_mode="prompted", output_object=output)
        tool = ToolDefinition(
            name="reply", description="Give the reply.", parameters_json_schema=schema, kind="output", strict=False
        )
        return ModelRequestParameters(output_mode="tool", output_tools=[tool], allow_text_output=False)

    def _reply(self, response: ModelResponse, request: Request) -> Reply:
        calls = response.tool_calls
        text = compact(calls[0].args or "") if calls else response.text or ""
        used = response.usage
        used.input_tokens = max(0, used.input_tokens) or self.estimate_tokens(request)
        used.output_tokens = max(0, used.output_tokens) or _tokens_in(text + (response.thinking or ""))
        usage = Usage(used.input_tokens, used.output_tokens, self._price(used))
        if flaw := _UNFINISHED.get(response.finish_reason or ""):
            return Reply(flaw=flaw, usage=usage)
        if response.state != "complete":
            return Reply(flaw=f"the reply was cut off: the provider left it {response.state}", usage=usage)
        path = blocks.wanted_file(request)
        reply = blocks.read_block(path, text) if path else read(text)
        return Reply(reply.value and schemas.unwrapped(reply.value), reply.flaw, usage)

    def _failure(self, error: Exception, request: Request) -> Reply:
        """Raises Outage, unless the fault lies with this one request or reply."""
        message = f"{self._name}: {error}"
        if key := os.environ.get("REPLAN_API_KEY"):  # A server may quote the key that it refuses.
            message = message.replace(key, "[REPLAN_API_KEY]")
        message = message[:1000]
        usage = self._usage(*self._spent(error, request))
        match error:
            case exceptions.ModelInvalidResponseError() | exceptions.ModelEmptyResponseError():
                permanent = False  # No model wrote it. It may be a proxy's web page.
            case exceptions.ModelRateLimitError() | exceptions.ModelUnavailableError():  # Whatever their status.
                permanent = False
            case exceptions.ModelQuotaExceededError():  # It may come as a 429.
                permanent = True
            case exceptions.ModelContextWindowExceededError() | exceptions.UnexpectedModelBehavior():
                return Reply(flaw=message, usage=usage)
            case exceptions.ModelHTTPError(provider_error_type="exceed_context_size_error"):  # From llama.cpp.
                return Reply(flaw=message, usage=usage)
            case exceptions.ModelHTTPError(status_code=status):
                permanent = status < 500 and status not in _PASSING_STATUSES
            case _:
                permanent = isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError)
        retry_after = getattr(error, "retry_after", None)
        raise Outage(message, usage=usage, retry_after=retry_after, permanent=permanent) from None

    def _spent(self, error: Exception, request: Request) -> tuple[int, int]:
        """The tokens of a call that failed: as reported, else the prompt's if the model may have read it."""
        body = getattr(error, "body", None)
        body = body.get("usage") if isinstance(body, dict) else None
        reported = (
            count(body, "prompt_tokens") or count(body, "input_tokens"),
            count(body, "completion_tokens") or count(body, "output_tokens"),
        )
        refused = exceptions.ModelHTTPError | exceptions.ModelRequestRejectedError | exceptions.UserError
        unsent = isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect")
        return reported if any(reported) or unsent or isinstance(error, refused) else (self.estimate_tokens(request), 0)

    def _usage(self, input_tokens: int, output_tokens: int) -> Usage:
        return Usage(input_tokens, output_tokens, self.price(input_tokens, output_tokens))

    def _price(self, usage: RequestUsage) -> float | None:
        # A server of one's own does not charge a provider's price, whatever its model is called.
        with suppress(LookupError, ValueError):
            name = self._model.model_name
            if self._base_url:
                return float(genai_prices.calc_price(usage, name, provider_api_url=self._base_url).total_price)
            return float(genai_prices.calc_price(usage, name, provider_id=self._model.system).total_price)
        return None


def _compatible(name: str, base_url: str) -> Model:
    from openai import omit
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile, openai_model_profile
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    address = urlsplit(base_url)
    if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
        raise ValueError("a base URL looks like http://HOST:PORT/v1")
    if not name:
        raise ValueError("it has no name")
    profile = OpenAIModelProfile(
        supports_json_schema_output=True,
        supports_thinking=True,  # Or `thinking` is dropped in silence for a name that pydantic-ai does not know.
        json_schema_transformer=None,  # OpenAI's would close objects whose keys are free.
        # Every server knows `max_tokens`. Only OpenAI's reasoning models, behind a proxy, insist on its successor.
        openai_chat_supports_max_completion_tokens=bool(openai_model_profile(name).get("openai_supports_reasoning")),
    )
    key = os.environ.get("REPLAN_API_KEY")
    provider = OpenAICompatibleProvider("openai-compatible", base_url=base_url, api_key=key, profile=profile)
    # The SDK would fill these from OPENAI_* variables, which are meant for OpenAI alone.
    headers: dict[str, Any] = {"OpenAI-Organization": omit, "OpenAI-Project": omit}
    return OpenAIChatModel(name, provider=provider, settings=ModelSettings(extra_headers=headers))


def _tokens_in(text: str) -> int:
    """On the high side: up to four letters make a token, and so does every other byte but a single space."""
    return len(re.findall(rb"[A-Za-z]{1,4}|[^ ]| {2,8}| (?=[0-9])", text.encode(errors="replace")))
