"""The server's answers, with its field names as attributes.

Generated from the server's OpenAPI document by `sdk/python/ci generate`. Do not edit.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from checkrein._record import Record


class Amounts(Record):
    steps: int | None = None
    tokens: int | None = None
    usd: float | None = None


class AuditEntry(Record):
    action: str
    at: str
    by: str
    by_id: str
    by_kind: str
    target: str
    agent: str | None = None
    agent_id: str | None = None
    detail: str | None = None
    run_id: str | None = None


class Budget(Record):
    max_steps: int | None = None
    max_tokens: int | None = None
    max_usd: float | None = None


class Channel(Record):
    address: str
    agents: list[str]
    block_burst: int
    budget_percent: int
    created_at: str
    events: list[str]
    id: str
    name: str
    storm_after: int
    type: str
    updated_at: str
    version: int
    window_seconds: int
    api_url: str | None = None
    has_secret: bool = False
    has_signing_secret: bool = False
    host: str | None = None
    port: int | None = None
    slack_channel: str | None = None
    tls: str | None = None
    to: list[str] | None = None
    username: str | None = None


class ChannelTest(Record):
    success: bool
    error: str | None = None
    status_code: int | None = None


class Checkpoint(Record):
    state: Any
    updated_at: str
    cursor: int | None = None


class Compared(Record):
    expression: str
    value: str


class DeliveryAttempt(Record):
    at: str
    error: str | None = None
    status_code: int | None = None


class DeliveryReceiver(Record):
    id: str
    type: str
    address: str | None = None
    name: str | None = None


class ExecutionMetadata(Record):
    attempts: int
    cost_optimized: bool
    execution_id: str
    latency_ms: int
    model: str
    original_model: str
    original_provider: str
    provider: str
    schema_version: int
    tokens_used: int
    cost_usd: float | None = None


class Key(Record):
    acts_for_others: bool
    created_at: str
    id: str
    name: str
    role: str
    agent: str | None = None
    agent_id: str | None = None
    expires_at: str | None = None
    key: str | None = None
    run_id: str | None = None
    subject: str | None = None


class NotJudged(Record):
    count: int
    message: str
    reason: str


class Pagination(Record):
    limit: int
    page: int
    pages: int
    total: int
    total_capped: bool = False


class Redact(Record):
    fields: list[str]
    kinds: list[str]


class RedactedCall(Record):
    run_id: str
    step_index: int
    tool_name: str


class RejectedSchema(Record):
    name: str
    reason: str


class ReplayReport(Record):
    against: str
    changes: list[dict[str, Any]]
    escalation_changes: int
    newly_allowed: int
    newly_blocked: int
    not_judged: list[NotJudged]
    skipped: int
    tool_calls_evaluated: int
    total_steps: int
    unchanged: int
    validation_now_failing: int
    redacted_calls: list[RedactedCall] | None = None
    runs: int | None = None


class Requirement(Record):
    approvals_needed: int
    approvers: list[str]
    rule: str
    still_needed: int


class Reservation(Record):
    cost_usd: float
    expires_at: str
    id: str
    status: str
    tokens: int
    max_output_tokens: int | None = None


class Rule(Record):
    approvals_needed: int | None = None
    approvers: list[str] | None = None
    by: str | None = None
    days: list[int] | None = None
    end: str | None = None
    field: str | None = None
    id: str | None = None
    kinds: list[str] | None = None
    limit: Any | None = None
    max: int | None = None
    on_violation: str | None = None
    patterns: list[str] | None = None
    per: str | None = None
    period: str | None = None
    reason: str | None = None
    same: list[str] | None = None
    scope: str | None = None
    start: str | None = None
    that: str | None = None
    tool: str | None = None
    tools: list[str] | None = None
    user: bool = False
    values: list[Any] | None = None


Rules: TypeAlias = Rule | list[Rule]


class Schema(Record):
    created_at: str
    definition: Any
    fallback_providers: list[str]
    id: str
    is_active: bool
    name: str
    slug: str
    version: int
    description: str | None = None
    safe_fallback: Any = None
    system_prompt: str | None = None
    warnings: list[str] | None = None


class SchemaReceipt(Record):
    rejected: list[RejectedSchema]
    tools: int


class Signature(Record):
    at: str
    by: str
    note: str | None = None


class Spend(Record):
    tokens: int
    usd: float


class SpendBucket(Record):
    ends_at: str
    per: str
    period: str
    reserved: Spend
    spent: Spend
    starts_at: str
    max_tokens: int | None = None
    max_usd: float | None = None
    subject: str | None = None


class Step(Record):
    cost_usd: float
    created_at: str
    index: int
    late: bool
    source: str
    tokens: int
    type: str
    agent_version: int | None = None
    approval_id: str | None = None
    compared: list[Compared] | None = None
    context: Any = None
    error: Any = None
    estimated: bool = False
    input: Any = None
    latency_ms: float | None = None
    model: str | None = None
    output: Any = None
    policy_decision: str | None = None
    policy_reason: str | None = None
    policy_rule: str | None = None
    provider: str | None = None
    provider_tools: dict[str, Any] | None = None
    provisional_usd: float | None = None
    reservation_id: str | None = None
    retry_log: Any = None
    service_tier: str | None = None
    tool_name: str | None = None
    unpriced: bool = False
    usage: Any = None
    validation_errors: Any = None


class StepReceipt(Record):
    budget_remaining: Amounts
    halt: bool
    ok: bool
    halt_reason: (
        Literal[
            "kill_switch",
            "budget_steps",
            "budget_tokens",
            "budget_usd",
            "manual",
            "unpriced_usage",
            "deadline_exceeded",
            "parent",
        ]
        | None
    ) = None
    halt_scope: str | None = None


class Summary(Record):
    id: str
    started_at: str
    status: Literal["running", "completed", "failed", "halted"]
    tokens: int
    usd: float
    ended_at: str | None = None
    halt_reason: (
        Literal[
            "kill_switch",
            "budget_steps",
            "budget_tokens",
            "budget_usd",
            "manual",
            "unpriced_usage",
            "deadline_exceeded",
            "parent",
        ]
        | None
    ) = None
    halt_scope: str | None = None
    steps: int | None = None


class Trace(Record):
    agent_id: str
    budget: Budget
    id: str
    late: Amounts
    presumed: Spend
    reserved: Spend
    started_at: str
    status: Literal["running", "completed", "failed", "halted"]
    step_count: int
    steps: list[Step]
    tokens: int
    usd: float
    ended_at: str | None = None
    external_id: str | None = None
    goal: str | None = None
    halt_reason: (
        Literal[
            "kill_switch",
            "budget_steps",
            "budget_tokens",
            "budget_usd",
            "manual",
            "unpriced_usage",
            "deadline_exceeded",
            "parent",
        ]
        | None
    ) = None
    halt_scope: str | None = None
    parent_run_id: str | None = None
    session: str | None = None
    subject: str | None = None
    summary: str | None = None


class TrafficReplay(Record):
    agent_id: str
    matching: int
    report: ReplayReport
    next_cursor: str | None = None


class Verdict(Record):
    budget_remaining: Amounts
    decision: Literal["allow", "block", "escalate"]
    halt: bool
    tool_registered: bool
    validated: bool
    approval_id: str | None = None
    halt_reason: (
        Literal[
            "kill_switch",
            "budget_steps",
            "budget_tokens",
            "budget_usd",
            "manual",
            "unpriced_usage",
            "deadline_exceeded",
            "parent",
        ]
        | None
    ) = None
    halt_scope: str | None = None
    policy_reason: str | None = None
    policy_rule: str | None = None
    retry_guidance: str | None = None
    rule: str | None = None
    safe_result: Any = None
    shadow_decision: str | None = None
    step_index: int | None = None
    validated_args: Any = None
    validation_errors: list[dict[str, Any]] | None = None


class Approval(Record):
    agent_id: str
    approvals: list[Signature]
    approvals_needed: int
    approvers: list[str]
    args: Any
    created_at: str
    edited: bool
    id: str
    may_have_run: bool
    outcome_unknown: bool
    policy_rule: str
    reason: str
    requirements: list[Requirement]
    revision: int
    run_id: str
    status: Literal["pending", "approved", "denied", "expired"]
    step_index: int
    tool_name: str
    claimed_at: str | None = None
    closed_reason: str | None = None
    compared: list[Compared] | None = None
    decided_at: str | None = None
    decided_by: str | None = None
    decided_by_key: str | None = None
    decided_by_key_name: str | None = None
    edited_args: Any = None
    expires_at: str | None = None
    message: str | None = None
    note: str | None = None
    step_id: str | None = None
    too_late: str | None = None
    validated_args: Any = None
    waiting_for: str | None = None


class ApprovalPage(Record):
    approvals: list[Approval]
    pagination: Pagination


class AuditPage(Record):
    entries: list[AuditEntry]
    pagination: Pagination


class Delivery(Record):
    attempt_count: int
    attempts: list[DeliveryAttempt]
    created_at: str
    event: str
    id: str
    receiver: DeliveryReceiver
    status: str
    agent_id: str | None = None
    approval_id: str | None = None
    count: int | None = None
    error: str | None = None
    execution_id: str | None = None
    next_attempt_at: str | None = None
    of: str | None = None
    run_id: str | None = None
    webhook_id: str | None = None


class DeliveryPage(Record):
    deliveries: list[Delivery]
    pagination: Pagination


class Execution(Record):
    fallback_used: bool
    metadata: ExecutionMetadata
    status: str
    success: bool
    error_message: str | None = None
    halt: bool = False
    halt_reason: (
        Literal[
            "kill_switch",
            "budget_steps",
            "budget_tokens",
            "budget_usd",
            "manual",
            "unpriced_usage",
            "deadline_exceeded",
            "parent",
        ]
        | None
    ) = None
    halt_scope: str | None = None
    output: Any = None


class ExecutionBatch(Record):
    results: list[Execution]
    success: bool
    summary: dict[str, Any]
    total: int


class ListedRun(Record):
    agent_id: str
    blocked_calls: int
    budget: Budget
    id: str
    late: Amounts
    presumed: Spend
    reserved: Spend
    started_at: str
    status: Literal["running", "completed", "failed", "halted"]
    step_count: int
    tokens: int
    usd: float
    waiting_calls: int
    ended_at: str | None = None
    external_id: str | None = None
    goal: str | None = None
    halt_reason: (
        Literal[
            "kill_switch",
            "budget_steps",
            "budget_tokens",
            "budget_usd",
            "manual",
            "unpriced_usage",
            "deadline_exceeded",
            "parent",
        ]
        | None
    ) = None
    halt_scope: str | None = None
    parent_run_id: str | None = None
    session: str | None = None
    steps: int | None = None
    subject: str | None = None
    summary: str | None = None


class Policy(Record):
    active_hours: Rules | None = None
    allowed_values: Rules | None = None
    blocked_content: Rules | None = None
    blocked_patterns: Rules | None = None
    blocked_values: Rules | None = None
    confidence_min: Any = None
    max_repeats: int | None = None
    max_total: Rules | None = None
    max_value: Rules | None = None
    rate_limit: Rules | None = None
    require: Rules | None = None
    requires_prior: Rules | None = None
    safe_result: Any = None
    seen_in: Rules | None = None


class Replay(Record):
    agent_id: str
    created_at: str
    id: str
    report: ReplayReport
    run_id: str


class RunPage(Record):
    pagination: Pagination
    runs: list[ListedRun]


class SharedPolicy(Record):
    on_violation: str
    policy: Policy
    tools: list[str]
    approvals_needed: int | None = None
    approvers: list[str] | None = None
    facts: dict[str, Any] | None = None


class Agent(Record):
    budgets: list[dict[str, Any]]
    created_at: str
    gateway_wait_seconds: float
    has_webhook_secret: bool
    id: str
    kill_switch: bool
    max_output_tokens: int
    name: str
    notify_resolved: bool
    policies: list[SharedPolicy]
    provider_tools: list[str]
    tools: list[dict[str, Any]]
    unknown_tools: str
    updated_at: str
    version: int
    approval_timeout_seconds: float | None = None
    approval_webhook_url: str | None = None
    bundle: str | None = None
    description: str | None = None
    idle_timeout_seconds: float | None = None
    max_repeats: int | None = None
    max_steps: int | None = None
    max_tokens: int | None = None
    max_usd: float | None = None
    models: list[str] | None = None
    redact: Redact | None = None
    shadow_bundle: str | None = None
    shadow_policies: list[SharedPolicy] | None = None
    shadow_tools: Any = None
    timezone: str | None = None
    warnings: list[str] | None = None
