export { type AISDKToolOptions, stopWhenHalted, wrapAISDKTools } from './adapters/ai-sdk.js';
export { ApprovalPendingError } from './adapters/ai-sdk-pauses.js';
export { meterSteps } from './adapters/ai-sdk-steps.js';
export { logTurns, type LogTurnsOptions } from './adapters/ai-sdk-turns.js';
export { type AnthropicToolResult, guardAnthropicToolUses } from './adapters/anthropic.js';
export { ToolRefusedError } from './adapters/gate.js';
export { meter } from './adapters/meter.js';
export { guardOpenAIToolCalls } from './adapters/openai.js';
export { wrapRunnerTools } from './adapters/runners.js';
export { Checkrein } from './client.js';
export { guardToolCalls } from './dispatch.js';
export { BudgetExhaustedError, CheckreinError } from './errors.js';
export { parseJson, stringifyJson } from './json.js';
export { toolsFrom } from './tool-schemas.js';
export { parseWebhook, verifyWebhookSignature } from './webhooks.js';

export type { OpenAIToolMessage, OpenAIToolOutput } from './adapters/openai-items.js';
export type { TrafficReplayParams } from './agents.js';
export type { ApprovalVerdict, TimeoutReason, WaitOptions } from './approvals.js';
export type { ChannelParams, ChannelPatch, DeliveryFilter } from './channels.js';
export type { AuditFilter, ReplayParams, Resumed, Review, RunFilter } from './client.js';
export type { Dispatch, DispatchOptions, GuardOptions, TurnReport } from './dispatch.js';
export type {
  ExecuteBatchParams,
  ExecuteBatchResult,
  ExecuteParams,
  ExecuteResult,
  OutputSchema,
  OutputSchemaParams,
} from './execute.js';
export type { KeyParams } from './keys.js';
export type { MeterOptions } from './metering/call.js';
export type { Outcome } from './outcome.js';
export type {
  AgentParams,
  BudgetParams,
  ReservationParams,
  RunParams,
  SharedBudgetParams,
  SharedPolicyParams,
  StepParams,
  ToolCall,
  ToolParams,
  ToolPatch,
  TopUpParams,
} from './params.js';
export type { ProviderToolOptions } from './provider-tools.js';
export type { AgentRun, Ending } from './run.js';
export type { StreamOptions } from './stream.js';
export type { Schema, ToolRules } from './tool-schemas.js';
export type { ClientOptions, RequestOptions } from './transport.js';
export type { LlmReply, TurnFields, TurnOptions } from './turns.js';
export type { WebhookHeaders } from './webhooks.js';
export type * from './wire.js';
