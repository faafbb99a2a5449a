"""An agent's config, in the API's own shape. In a patch, `None` removes a rule or a cap."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal, TypedDict

Action = Literal["block", "escalate"]
Period = Literal["hourly", "daily", "monthly"]


class _Rule(TypedDict, total=False):
    #: Overrides the tool's own.
    on_violation: Action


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


class RateLimit(_Rule):
    max: int
    period: Period


class _By(_Rule, total=False):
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
    safe_result: Any


class _SpendCaps(TypedDict, total=False):
    max_tokens: int | None
    max_usd: float | Decimal | None


class Caps(_SpendCaps, total=False):
    max_steps: int | None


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
    max_output_tokens: int
    choices: int
    service_tier: str
    #: How long to wait for other holds to be settled; at most 60.
    wait_seconds: float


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
    timezone: str | None
    unknown_tools: Literal["allow", "block", "escalate"]
    #: Anything that `tool_spec` takes or gives.
    tools: Sequence[Any]
    #: Patches to `tools`, judged beside them and never enforced.
    shadow_tools: Sequence[Any] | None
    #: A policy bundle, as YAML. Leaving it out keeps the agent's, and `""` removes it.
    bundle: str
