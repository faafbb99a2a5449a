//! The stored types of format 1, as released. Frozen: today's types may change, and this may not.

use super::Shape::{self, Bytes, Enum, List, Maybe, Number, Struct, Text, Tuple};

/// By number: each table's stored name, and its rows.
pub const TABLES: [(&str, Shape); 40] = [
    ("VERSION", Number),
    ("POSITION", POSITION),
    ("PROJECTS", PROJECT),
    ("KEYS", KEY),
    ("AGENTS", AGENT),
    ("AGENT_VERSIONS", AGENT),
    ("TOOLS", List(&TOOL)),
    ("COUNTERS", Tuple(&[BUCKET, Bytes(16), Number])),
    ("RUNS", RUN_ROW),
    ("LABELS", LABELS),
    ("CHECKPOINTS", CHECKPOINT),
    ("CHUNKS", CHUNK),
    ("MILESTONES", Number),
    ("APPROVALS", APPROVAL),
    ("DELIVERIES", DELIVERY),
    ("REPLAYS", REPLAY),
    ("RECEIPTS", RECEIPT),
    ("INDEX", Tuple(&[Number; 8])),
    ("STARTS", Tuple(&[Number, Number])),
    ("DUE", DUE_APPROVAL),
    ("ENDED", Number),
    ("FORGET", UNIT),
    ("SCHEMAS", OUTPUT_SCHEMA),
    ("FAMILIES", FAMILY),
    ("SCHEMA_VERSIONS", Number),
    ("WEBHOOKS", WEBHOOK),
    ("EXTRACTIONS", EXTRACTION),
    ("PROMPTS", Text),
    ("ATTEMPTS", EXTRACTION_ATTEMPT),
    ("OUTPUTS", Text),
    ("EXTRACTIONS_ENDED", Number),
    ("TALLIES", TALLY_ROW),
    ("SCHEMA_TALLIES", TALLY),
    ("TOKEN_BUCKETS", TOKEN_BUCKET),
    ("PERMITS", PERMIT),
    ("ACTIVITY", ACTIVITY_ROW),
    ("TALLIES_OF_RUNS", Tuple(&[Bytes(16), Number])),
    ("BOOKS", Tuple(&[BUCKET, Maybe(&Text), BALANCE])),
    ("HOLDS", Tuple(&[Number, HOLD])),
    ("RUN_SCHEMAS", List(&TOOL_SCHEMA)),
];

/// What a receipt may hold, by the kind of its scope.
pub const PROJECT_ANSWERS: &[Shape] =
    &[UNIT, Number, KEY, Tuple(&[PROJECT, KEY]), SCHEMA_VERSION, WEBHOOK];
pub const AGENT_ANSWERS: &[Shape] = &[RUN, SAVED_AGENT];
pub const RUN_ANSWERS: &[Shape] = &[
    UNIT,
    STEP_ANSWER,
    VERDICT,
    CHECKPOINT_MARK,
    APPROVAL,
    Text,
    LABELLED_RUN,
    Enum(&[RESERVATION, RUN_STATUS]),
    REPLAY,
];

pub const TIMED_EXECUTION_CHANGE: Shape = Tuple(&[Number, EXECUTION_CHANGE]);

const UNIT: Shape = Tuple(&[]);
const BYTE: Shape = Bytes(1);
const DURATION: Shape = Struct(&[Number, Number]);
const POSITION: Shape = Struct(&[Number, Tuple(&[Number; 16]), Number]);
const PROJECT: Shape = Struct(&[Number, Text, Number]);
const KEY: Shape = Struct(&[Number, Number, Text, Number, Bytes(32), BYTE, Number, Maybe(&Number)]);
const BUDGET: Shape = Struct(&[Maybe(&Number), Maybe(&Number), Maybe(&Number)]);
const SHARED_BUDGET: Shape = Struct(&[Number, BYTE, BUDGET]);
const MAX_VALUE: Shape = Struct(&[Text, Text]);
const VALUE_LIST: Shape = Struct(&[Text, List(&Text)]);
const PATTERNS: Shape = Struct(&[Text, List(&Text)]);
const ACTIVE_HOURS: Shape = Struct(&[Number, Number, Maybe(&Text)]);
const RATE_LIMIT: Shape = Struct(&[Number, Number]);
const MAX_TOTAL: Shape = Struct(&[Text, Text, Maybe(&Number), Maybe(&Text)]);
const REQUIRES_PRIOR: Shape = Struct(&[Text, List(&Text)]);
const POLICY_PATCH: Shape = Struct(&[
    Maybe(&Maybe(&Text)),
    Maybe(&List(&Struct(&[MAX_VALUE, Maybe(&Number)]))),
    Maybe(&List(&Struct(&[VALUE_LIST, Maybe(&Number)]))),
    Maybe(&List(&Struct(&[VALUE_LIST, Maybe(&Number)]))),
    Maybe(&List(&Struct(&[PATTERNS, Maybe(&Number)]))),
    Maybe(&List(&Struct(&[ACTIVE_HOURS, Maybe(&Number)]))),
    Maybe(&List(&Struct(&[RATE_LIMIT, Maybe(&Number)]))),
    Maybe(&List(&Struct(&[MAX_TOTAL, Maybe(&Number)]))),
    Maybe(&Maybe(&Number)),
    Maybe(&List(&Struct(&[REQUIRES_PRIOR, Maybe(&Number)]))),
    Maybe(&Maybe(&Text)),
]);
const TOOL_PATCH: Shape = Struct(&[
    Text,
    Maybe(&Maybe(&Text)),
    Maybe(&Text),
    Maybe(&BYTE),
    Maybe(&Number),
    BYTE,
    POLICY_PATCH,
]);
const SHADOW: Shape = Struct(&[List(&TOOL_PATCH), Text]);
const ENDPOINT: Shape = Struct(&[Text, Text, Maybe(&DURATION)]);
const PROFILE: Shape = Struct(&[Maybe(&Text), Maybe(&Text), Maybe(&Text)]);
const SETTINGS: Shape = Struct(&[
    Text,
    Maybe(&Text),
    BUDGET,
    List(&SHARED_BUDGET),
    BYTE,
    BYTE,
    Maybe(&Text),
    Maybe(&Text),
    BYTE,
    Maybe(&DURATION),
    Maybe(&DURATION),
    Maybe(&Text),
    Maybe(&Number),
    Maybe(&Number),
    Maybe(&SHADOW),
    Maybe(&ENDPOINT),
    Maybe(&Text),
    PROFILE,
]);
const AGENT: Shape = Struct(&[Number, Number, Number, Number, Number, Number, Number, SETTINGS]);
const POLICY: Shape = Struct(&[
    Maybe(&Text),
    List(&Struct(&[MAX_VALUE, Maybe(&Number)])),
    List(&Struct(&[VALUE_LIST, Maybe(&Number)])),
    List(&Struct(&[VALUE_LIST, Maybe(&Number)])),
    List(&Struct(&[PATTERNS, Maybe(&Number)])),
    List(&Struct(&[ACTIVE_HOURS, Maybe(&Number)])),
    List(&Struct(&[RATE_LIMIT, Maybe(&Number)])),
    List(&Struct(&[MAX_TOTAL, Maybe(&Number)])),
    Maybe(&Number),
    List(&Struct(&[REQUIRES_PRIOR, Maybe(&Number)])),
    Maybe(&Text),
]);
const TOOL: Shape = Struct(&[Text, Maybe(&Text), Text, BYTE, Number, POLICY]);
const BUCKET: Shape = Struct(&[Number, Number]);
const HALT_REASON: Shape =
    Enum(&[UNIT, UNIT, UNIT, UNIT, UNIT, UNIT, UNIT, UNIT, UNIT, Tuple(&[Number, Number])]);
const RUN_STATUS: Shape = Enum(&[UNIT, UNIT, UNIT, HALT_REASON]);
const SPEND: Shape = Struct(&[Number, Number, Number]);
const CHECKPOINT_MARK: Shape = Struct(&[Maybe(&Number), Number, Number]);
const STAGE: Shape = Enum(&[UNIT, UNIT, Struct(&[BYTE])]);
const ORIGIN: Shape = Struct(&[Number, Bytes(32)]);
const LEASE: Shape = Struct(&[Number, Number]);
const DISPATCH_STATE: Shape = Enum(&[Number, UNIT, UNIT]);
const DISPATCH: Shape = Struct(&[LEASE, DISPATCH_STATE, Maybe(&Number), BYTE, BYTE]);
const EXECUTION: Shape = Struct(&[
    STAGE,
    Number,
    Maybe(&Number),
    Maybe(&Text),
    Maybe(&Number),
    Number,
    Maybe(&Text),
    Maybe(&ORIGIN),
    BYTE,
    BYTE,
    Maybe(&DISPATCH),
]);
const COST: Shape = Struct(&[Number, Number]);
const SHARES: Shape = Struct(&[List(&Number), BYTE, Maybe(&Text), COST, COST, COST, Number]);
const RUN: Shape = Struct(&[
    Number,
    Number,
    Number,
    BUDGET,
    RUN_STATUS,
    SPEND,
    SPEND,
    Number,
    Maybe(&CHECKPOINT_MARK),
    Maybe(&EXECUTION),
    Maybe(&SHARES),
    Number,
    Number,
    Maybe(&Number),
]);
const TAIL: Shape = Struct(&[Maybe(&Number), Number, Number]);
const RUN_ROW: Shape = Struct(&[RUN, TAIL, Maybe(&Number)]);
const PAYLOADS: Shape = Struct(&[Maybe(&Text), Maybe(&Text), Maybe(&Text)]);
const LABELS: Shape = Struct(&[Maybe(&Text), Maybe(&Text), Maybe(&Text), Maybe(&PAYLOADS)]);
const CHECKPOINT: Shape = Struct(&[Text, Maybe(&Number), Number]);
const CHUNK: Shape = Struct(&[Maybe(&Number), Number, Text]);
const SLOT: Shape = Struct(&[Number, Bytes(16), Maybe(&Tuple(&[BUCKET; 3])), Number]);
const DECIDER: Shape = Struct(&[Number, Maybe(&Text), Maybe(&Text)]);
const RESOLUTION: Shape = Enum(&[Struct(&[DECIDER, Maybe(&Text)]), Struct(&[DECIDER]), Number]);
const PROGRESS: Shape = Struct(&[Maybe(&Tuple(&[Number, RESOLUTION])), Maybe(&Number), BYTE]);
const APPROVAL: Shape = Struct(&[
    Number,
    Number,
    Number,
    Number,
    Number,
    Maybe(&Bytes(32)),
    Text,
    Text,
    Text,
    Text,
    List(&Text),
    Maybe(&Text),
    Number,
    Maybe(&Number),
    List(&SLOT),
    PROGRESS,
]);
const APPROVAL_OF: Shape = Struct(&[Number, Number, Number]);
const TOPIC: Shape = Enum(&[APPROVAL_OF, APPROVAL_OF, Struct(&[Number, Number, Number])]);
const DELIVERY_STATE: Shape = Enum(&[Struct(&[Number]), Number, Number]);
const DELIVERY_OUTCOME: Shape = Enum(&[Number, Text, Text]);
const DELIVERY_ATTEMPT: Shape = Struct(&[Number, DELIVERY_OUTCOME]);
const DELIVERY: Shape =
    Struct(&[Number, Number, TOPIC, Number, DELIVERY_STATE, Number, List(&DELIVERY_ATTEMPT)]);
const CHANGED_CALL: Shape = Struct(&[Number, Number, Text, Number, Number, Text]);
const REPLAY_REPORT: Shape =
    Struct(&[Number, Number, Number, Number, Number, Number, Number, Number, List(&CHANGED_CALL)]);
const REPLAY: Shape = Struct(&[Number, Number, Number, Number, Number, REPLAY_REPORT]);
const RECORD_SCOPE: Shape = Enum(&[Number, Number, Number]);
const IDEMPOTENCY: Shape = Struct(&[Bytes(16), Bytes(16)]);
const RECEIPT: Shape = Struct(&[RECORD_SCOPE, IDEMPOTENCY, Text]);
const DUE_APPROVAL: Shape = Struct(&[Number, Number, Number, Number]);
const SCHEMA_LABEL: Shape = Struct(&[Number, Text, Text, Number]);
const OUTPUT_SCHEMA: Shape = Struct(&[
    SCHEMA_LABEL,
    Number,
    Maybe(&Text),
    Text,
    Maybe(&Text),
    Maybe(&Text),
    List(&Text),
    Number,
]);
const FAMILY: Shape = Struct(&[Number, Number, Number]);
const WEBHOOK_SETTINGS: Shape =
    Struct(&[Text, Text, Maybe(&Text), Maybe(&Text), List(&Number), BYTE]);
const WEBHOOK: Shape = Struct(&[Number, Number, WEBHOOK_SETTINGS, Number]);
const MODEL: Shape = Struct(&[Text, Text]);
const ENDING: Shape = Struct(&[Number, Maybe(&Text), Maybe(&RUN_STATUS)]);
const EXTRACTION: Shape = Struct(&[
    Number,
    Number,
    SCHEMA_LABEL,
    Maybe(&Number),
    Maybe(&Text),
    MODEL,
    MODEL,
    Number,
    Number,
    Number,
    Number,
    Number,
    Number,
    Maybe(&ENDING),
]);
const RETRY: Shape = Enum(&[UNIT, UNIT, DURATION]);
const FAILURE: Shape = Struct(&[Maybe(&Number), Text, RETRY]);
const EXTRACTION_OUTCOME: Shape = Enum(&[UNIT, List(&Text), UNIT, Text, FAILURE]);
const USAGE: Shape = Struct(&[Number, Number, Number, Number]);
const ATTEMPT_RESULT: Shape = Struct(&[
    EXTRACTION_OUTCOME,
    Maybe(&Text),
    Maybe(&Bytes(8)),
    Maybe(&USAGE),
    Maybe(&Number),
    Number,
]);
const EXTRACTION_ATTEMPT: Shape = Struct(&[MODEL, Number, Maybe(&ATTEMPT_RESULT)]);
const TALLY: Shape = Struct(&[Number, Number, Number, Number, Number, Number, Number, Number]);
const TALLY_ROW: Shape = Struct(&[Number, SCHEMA_LABEL, MODEL, TALLY]);
const TOKEN_BUCKET: Shape = Struct(&[Bytes(16), Number]);
const PERMIT: Shape = Struct(&[Number, Text, Text, Number]);
const ACTIVITY: Shape = Struct(&[Number, Number, Number, Number, Number, Number, Number]);
const ACTIVITY_ROW: Shape = Struct(&[Number, Number, ACTIVITY]);
const BALANCE: Shape = Struct(&[COST, COST]);
const RESERVATION: Shape = Struct(&[Number, COST, Number, BYTE]);
const ACCOUNT: Shape = Struct(&[Number, Maybe(&Text), Tuple(&[BUCKET; 3])]);
const HOLD: Shape = Struct(&[RESERVATION, List(&ACCOUNT)]);
const TOOL_SCHEMA: Shape = Struct(&[Text, Text]);
const BILLING: Shape = Struct(&[Maybe(&Text), Maybe(&Text), Maybe(&Number), BYTE, BYTE]);
const REPORT: Shape = Struct(&[
    Number,
    Maybe(&Text),
    Maybe(&Text),
    Maybe(&Text),
    Maybe(&Text),
    Maybe(&Text),
    Maybe(&Text),
    Maybe(&Text),
    Maybe(&Number),
    Number,
    Number,
    Maybe(&Bytes(8)),
    Maybe(&BILLING),
]);
const VALIDATION_ERROR: Shape = Struct(&[Text, Text, Text, Text]);
const CAUSE: Shape = Enum(&[List(&VALIDATION_ERROR), Number, Text]);
const OBJECTION: Shape = Struct(&[Number, CAUSE, Text, Text]);
const READING: Shape = Struct(&[Bytes(16), Maybe(&Number), Number]);
const RULING: Shape = Struct(&[OBJECTION, Number, Number, List(&READING), BYTE]);
const STEP_SOURCE: Shape =
    Enum(&[Struct(&[Maybe(&Number)]), RULING, Struct(&[Number, BYTE]), UNIT]);
pub const STEP: Shape = Struct(&[Number, REPORT, STEP_SOURCE, BYTE]);
const APPROVAL_EVENT: Shape = Enum(&[RESOLUTION, UNIT, UNIT]);
const DISPATCH_CHANGE: Shape =
    Enum(&[Struct(&[Number]), UNIT, UNIT, UNIT, Struct(&[Maybe(&Number)]), UNIT]);
const CALL: Shape = Struct(&[Bytes(32), Number, Text, Bytes(32), Number, BYTE, Number]);
const RULED: Shape = Struct(&[Text, Maybe(&Text), Maybe(&Text)]);
const STEP_CHANGE: Shape = Enum(&[
    Maybe(&RULED),
    Struct(&[Maybe(&RULED), Text]),
    RULED,
    Tuple(&[Number, Maybe(&RESOLUTION)]),
    UNIT,
    Struct(&[Number, Maybe(&USAGE)]),
    Text,
    UNIT,
    UNIT,
    Number,
    UNIT,
]);
const EXECUTION_CHANGE: Shape = Enum(&[
    UNIT,
    Struct(&[Maybe(&Number), Number]),
    Struct(&[BYTE]),
    UNIT,
    UNIT,
    UNIT,
    Tuple(&[LEASE, DISPATCH_CHANGE]),
    CALL,
    Tuple(&[Number, STEP_CHANGE]),
    Struct(&[CALL, RULED, BYTE]),
    Bytes(32),
    Number,
]);
const MOVEMENT: Shape = Struct(&[SPEND, COST, COST]);
const RUN_EVENT: Shape = Enum(&[
    STEP,
    Struct(&[RUN_STATUS, Maybe(&Text)]),
    SLOT,
    SLOT,
    APPROVAL,
    Tuple(&[Number, APPROVAL_EVENT]),
    CHECKPOINT,
    DELIVERY,
    REPLAY,
    UNIT,
    TOKEN_BUCKET,
    EXECUTION_CHANGE,
    Struct(&[Maybe(&Text), Maybe(&Text)]),
    PERMIT,
    Number,
    HOLD,
    RESERVATION,
    RESERVATION,
    Tuple(&[ACCOUNT, MOVEMENT]),
    BUDGET,
    UNIT,
    UNIT,
    MOVEMENT,
    List(&TOOL_SCHEMA),
]);
const EXTRACTION_EVENT: Shape = Enum(&[
    Struct(&[EXTRACTION, Text]),
    MODEL,
    ATTEMPT_RESULT,
    Struct(&[ENDING, Maybe(&Text)]),
    DELIVERY,
]);
const EXTRACTION_CHANGE: Shape = Enum(&[
    OUTPUT_SCHEMA,
    Struct(&[Number, Text]),
    WEBHOOK,
    Struct(&[Number, Number]),
    Struct(&[Number, List(&EXTRACTION_EVENT)]),
    List(&Number),
]);
static CHANGE: Shape = Enum(&[
    Struct(&[Maybe(&PROJECT), List(&KEY)]),
    Struct(&[AGENT, Maybe(&List(&TOOL))]),
    Struct(&[RUN, LABELS]),
    Struct(&[Number, List(&RUN_EVENT)]),
    DELIVERY,
    EXTRACTION_CHANGE,
    List(&CHANGE),
]);
pub const RECORD: Shape = Struct(&[Number, CHANGE, Maybe(&RECEIPT)]);
const STANDING: Shape = Struct(&[RUN_STATUS, BUDGET]);
const STEP_ANSWER: Shape = Struct(&[Number, BYTE, STANDING]);
const STOP: Shape = Struct(&[OBJECTION, Maybe(&Text), Number, Maybe(&Number)]);
const VERDICT: Shape = Struct(&[BYTE, BYTE, Maybe(&Text), Maybe(&STOP), Maybe(&Number), STANDING]);
const LABELLED_RUN: Shape = Struct(&[RUN, LABELS]);
const AGENT_CONFIG: Shape = Struct(&[AGENT, List(&TOOL)]);
const SAVED_AGENT: Shape = Struct(&[AGENT_CONFIG, BYTE, List(&Text)]);
const SCHEMA_VERSION: Shape = Struct(&[OUTPUT_SCHEMA, BYTE]);
