"""An agent's config, in the API's own shape. In a patch, `None` removes a rule or a cap."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypedDict

from .records import Budget

Action = Literal["block", "escalate"]
Period = Literal["hourly", "daily", "monthly"]
Scope = Literal["run", "family", "session"]


class _Rule(TypedDict, total=False):
    #: Overrides the tool's own.
    on_violation: Action
    #: Who may approve an escalation: keys' names, addresses, or `group:NAME`.
    approvers: Sequence[str]
    approvals_needed: int


class MaxValue(_Rule):
    field: str
    limit: float | Decimal


class Values(_Rule):
    field: str
    values: Sequence[Any]


class BlockedPatterns(_Rule):
    field: str
    patterns: Sequence[str]


class _Days(_Rule, total=False):
    days: Sequence[int]


class ActiveHours(_Days):
    start: str
    end: str


class _Counted(_Rule, total=False):
    #: With `subject`, each run's subject has a count of its own.
    per: Literal["agent", "subject"]


class RateLimit(_Counted):
    max: int
    period: Period


class _By(_Counted, total=False):
    #: An argument, each value of which has a total of its own.
    by: str


class MaxTotal(_By):
    field: str
    limit: float | Decimal
    period: Period | Literal["run"]


class _Same(_Rule, total=False):
    #: The fields whose values the earlier call must share.
    same: Sequence[str]


class RequiresPrior(_Same):
    tool: str


class _Explained(_Rule, total=False):
    #: A violation's `policy_rule`.
    id: str
    #: What the model is told.
    reason: str


class Require(_Explained):
    #: A condition in CEL.
    that: str


class _Sources(_Rule, total=False):
    tools: str | Sequence[str]
    scope: Scope
    #: Whether a word of a user's message counts too.
    user: bool


class SeenIn(_Sources):
    field: str


class _Field(_Rule, total=False):
    field: str


class BlockedContent(_Field):
    kinds: Sequence[Literal["card_number", "secret"]]


_From = TypedDict("_From", {"from": str | Sequence[str]})


class Fact(_From, total=False):
    """The result of an earlier call, by a name that conditions use."""

    #: From a path under `args.` or `result.` of that call, to a path in this call's arguments.
    match: Mapping[str, str]
    all: bool
    optional: bool
    scope: Scope
    #: The `policy_rule`, and what the model is told, when a call needs the fact and lacks it.
    id: str
    reason: str


class Policy(TypedDict, total=False):
    confidence_min: float | None
    max_value: MaxValue | Sequence[MaxValue] | None
    allowed_values: Values | Sequence[Values] | None
    blocked_values: Values | Sequence[Values] | None
    blocked_patterns: BlockedPatterns | Sequence[BlockedPatterns] | None
    active_hours: ActiveHours | Sequence[ActiveHours] | None
    rate_limit: RateLimit | Sequence[RateLimit] | None
    max_total: MaxTotal | Sequence[MaxTotal] | None
    max_repeats: int | None
    requires_prior: RequiresPrior | Sequence[RequiresPrior] | None
    require: Require | Sequence[Require] | None
    seen_in: SeenIn | Sequence[SeenIn] | None
    blocked_content: BlockedContent | Sequence[BlockedContent] | None
    safe_result: Any


class _Shared(_Rule, total=False):
    policy: Policy
    facts: Mapping[str, Fact]


class SharedPolicy(_Shared):
    #: Names or globs, registered or not.
    tools: str | Sequence[str]


class _SpendCaps(TypedDict, total=False):
    max_tokens: int | None
    max_usd: float | Decimal | None


class Caps(_SpendCaps, total=False):
    max_steps: int | None


class TopUp(Caps, total=False):
    #: Changes nothing unless these are the run's caps.
    if_budget: Caps | Budget
    #: `False` refuses a cap that would halt the run.
    may_halt: bool


class _Per(_SpendCaps, total=False):
    per: Literal["agent", "subject"]


class SharedBudget(_Per):
    """A cap on what all of an agent's runs, or all of one subject's, spend in a period."""

    period: Period


class Hold(TypedDict, total=False):
    """What to reserve: the most that one LLM call can use, or the call to work that out for."""

    tokens: int
    cost_usd: float | Decimal
    ttl_seconds: float
    model: str
    #: A cautious bound, such as the prompt's size in bytes.
    input_tokens: int
    #: Held in place of that bound when it leaves next to no room for output.
    likely_input_tokens: int
    max_output_tokens: int
    choices: int
    provider: str
    service_tier: str
    speed: str
    inference_geo: str
    #: How long to wait for other holds to be settled; at most 60.
    wait_seconds: float


class Redaction(TypedDict, total=False):
    #: Dotted paths, such as `args.card.number`.
    fields: Sequence[str]
    #: Detectors, as in `blocked_content`.
    kinds: Sequence[str]


class AgentConfig(Caps, total=False):
    description: str | None
    budgets: Sequence[SharedBudget] | None
    max_repeats: int | None
    kill_switch: bool
    approval_webhook_url: str | None
    webhook_secret: str | None
    notify_resolved: bool
    approval_timeout_seconds: float | None
    idle_timeout_seconds: float | None
    #: Globs for the models that it may ask the gateway for.
    models: Sequence[str] | None
    max_output_tokens: int | None
    gateway_wait_seconds: float | None
    #: Globs for the tools that a provider may run for it.
    provider_tools: Sequence[str] | None
    #: What to keep out of its traces.
    redact: Redaction | None
    timezone: str | None
    unknown_tools: Literal["allow", "block", "escalate"]
    #: Anything that `tool_spec` takes or gives.
    tools: Sequence[Any]
    #: Patches to `tools`, judged beside them and never enforced.
    shadow_tools: Sequence[Any] | None
    #: A policy bundle, as YAML. Leaving it out keeps the agent's, and `""` removes it.
    bundle: str
    policies: Sequence[SharedPolicy] | None
    #: These two are judged in place of `policies` and `bundle`, and never enforced.
    shadow_policies: Sequence[SharedPolicy] | None
    shadow_bundle: str | None
    #: Saves only if the agent still has this `version`.
    if_version: int
