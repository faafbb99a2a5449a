//! Reading what the client sends. A line is relayed unchecked only if every server would read it
//! as one of the messages that make a server do nothing.

use std::fmt::Display;

use super::spelling::fold;
use crate::domain::json::raw::{Object, Raw, array};
use crate::domain::json::{Document, Json, loose_key, shorten};
use crate::gate::ToolUse;

const CALL: &str = "tools/call";
/// Methods that set up a session, or follow a call that was already allowed. So do all lists and
/// notifications. Any other method is guarded as a tool of its name.
const PASSIVE: [&str; 13] = [
    "completion/complete",
    "events/unsubscribe",
    "initialize",
    "logging/setLevel",
    "ping",
    "resources/subscribe",
    "resources/unsubscribe",
    "server/discover",
    "subscriptions/listen",
    "tasks/cancel",
    "tasks/get",
    "tasks/result",
    "tasks/update",
];
/// The members of `params` that belong to the protocol, and are no arguments of a method.
const PROTOCOL_PARAMS: [&str; 3] = ["_meta", "requestState", "inputResponses"];
const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const INTERNAL_ERROR: i32 = -32603;
/// Outside the range that JSON-RPC and MCP reserve.
const BLOCKED: i32 = 403;

/// Equal for ids that a server might not tell apart, such as `1`, `1.0` and `"1"`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RequestId(Scope, Vec<u8>);

/// Where an id has its meaning. A session is one scope. With no session each HTTP request is one,
/// since several clients may count from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Scope(pub u64);

impl RequestId {
    pub fn of(id: Raw, scope: Scope) -> Option<Self> {
        let is_id = id.source().starts_with(|first: char| "\"-0123456789".contains(first));
        let json = is_id.then(|| id.to_json())?;
        Some(Self(scope, loose_key(Document::read(&json).ok()?.root())))
    }
}

pub enum Message {
    Call(Request),
    /// One message or a batch, with nothing to guard in it.
    Other(Json, Scope),
}

pub struct Request {
    pub id: RequestId,
    pub call: ToolUse,
    /// False for another method, whose arguments are its `params`.
    pub is_tool: bool,
    pub message: Json,
}

impl Message {
    pub fn json(&self) -> &Json {
        match self {
            Self::Call(Request { message, .. }) | Self::Other(message, _) => message,
        }
    }
}

impl Request {
    pub fn params(&self) -> Raw<'_> {
        Raw::of(&self.message).get("params")
    }

    /// The same request with other arguments.
    pub fn edited(&self, args: &Json) -> String {
        let params = if self.is_tool {
            Object::replacing(self.params(), "arguments", Raw::of(args))
        } else {
            let kept = PROTOCOL_PARAMS.into_iter().zip(self.params().pick(PROTOCOL_PARAMS));
            let edit = Object::without(Raw::of(args), &PROTOCOL_PARAMS);
            kept.fold(edit, |all, (name, value)| all.json_if(name, value.present()))
        };
        let params = Raw::of(&params.to_json()).compact();
        format!("{}\n", Object::replacing(Raw::of(&self.message), "params", params))
    }

    /// For a tool it is a result rather than an error, so that the model gets to read it.
    pub fn blocked(&self, text: &str) -> String {
        if !self.is_tool {
            return format!(
                "{}\n",
                error(Raw::of(&self.message).get("id").source(), BLOCKED, text)
            );
        }
        let result = Object::new().json("content", array([text_block(text)])).json("isError", true);
        let result = result.text("resultType", "complete");
        format!(
            "{}\n",
            envelope().json("id", Raw::of(&self.message).get("id")).json("result", result)
        )
    }
}

pub struct Refusal {
    pub why: String,
    /// None for a notification, which is never answered.
    pub reply: Option<String>,
}

impl Refusal {
    /// For HTTP, where even a notification gets one.
    pub fn into_answer(self) -> String {
        self.reply.unwrap_or_else(|| error("null", INVALID_REQUEST, &self.why).to_string())
    }

    pub fn of(sent: Raw, why: impl Display) -> Self {
        let why = why.to_string();
        let reply = |message: Raw| {
            let is_request = message.members().iter().any(|(name, _)| fold(name) == "id");
            let id =
                Some(message.get("id")).filter(|id| RequestId::of(*id, Scope::default()).is_some());
            is_request.then(|| error(id.map_or("null", Raw::source), INVALID_REQUEST, &why))
        };
        let replies = Vec::from_iter(each(sent).into_iter().filter_map(reply));
        let reply = match &replies[..] {
            [] => None,
            [reply] if !sent.is_list() => Some(format!("{reply}\n")),
            _ => Some(format!("{}\n", array(replies))),
        };
        Self { why, reply }
    }
}

/// The line may be changed, to the same JSON, and is to be relayed as it then stands.
pub fn read(line: &mut [u8], scope: Scope) -> Result<Message, Refusal> {
    let parsed = str::from_utf8(line).map_err(|error| error.to_string());
    let parsed = parsed.and_then(|text| Json::parse(text).map_err(|error| error.to_string()));
    let message = parsed.map_err(|cause| {
        let why = format!("a line is not JSON: {cause}");
        Refusal { reply: Some(format!("{}\n", error("null", PARSE_ERROR, &why))), why }
    })?;
    // To JSON a lone CR is white space, but Python ends a line there, and would find what follows.
    if line.trim_ascii_end().contains(&b'\r') {
        line.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b' ');
        return read(line, scope);
    }
    let (sent, mut has_call) = (Raw::of(&message), false);
    let refuse = |why: String| Refusal::of(sent, why);
    for one in each(sent) {
        has_call |= is_call(one).map_err(refuse)?;
    }
    if !has_call {
        return Ok(Message::Other(message, scope));
    }
    read_call(&message, scope).map(Message::Call).map_err(refuse)
}

/// What is not JSON reads as `null`, and is the client's to refuse.
pub fn read_from_server(line: &[u8]) -> Json {
    Json::parse(&String::from_utf8_lossy(line)).unwrap_or_else(|_| Json::null())
}

/// The messages of a batch, or the one message.
pub fn each(sent: Raw<'_>) -> Vec<Raw<'_>> {
    if sent.is_list() { sent.items() } else { vec![sent] }
}

/// The request that this message cancels.
pub fn cancelled_by(message: Raw, scope: Scope) -> Option<RequestId> {
    let is_cancellation = message.get("method").is("notifications/cancelled");
    is_cancellation.then(|| RequestId::of(message.get("params").get("requestId"), scope))?
}

fn is_call(message: Raw) -> Result<bool, String> {
    let [method, _, _] = fields(message, ["method", "id", "params"])?;
    match method.map(Raw::string) {
        None => Ok(false),
        Some(None) => Err("`method` must be a string".into()),
        Some(Some(method)) if method != CALL && fold(&method) == fold(CALL) => {
            Err(format!("the method must be spelt `{CALL}`"))
        }
        Some(Some(method)) => Ok(!is_passive(&method)),
    }
}

fn is_passive(method: &str) -> bool {
    // C would end the name at a NUL, and so read another.
    let is_plain = method.bytes().all(|byte| byte.is_ascii_graphic());
    PASSIVE.contains(&method)
        || is_plain && (method.starts_with("notifications/") || method.ends_with("/list"))
}

fn read_call(message: &Json, scope: Scope) -> Result<Request, String> {
    if Raw::of(message).is_list() {
        return Err(format!(
            "`{CALL}` and other calls cannot be part of a batch; send each by itself"
        ));
    }
    let [id, method, params] = Raw::of(message).pick(["id", "method", "params"]);
    let id = RequestId::of(id, scope).ok_or("a call needs an `id`")?;
    let call = match method.string().filter(|method| method != CALL) {
        Some(method) => ToolUse::new(method.into(), method_args(params)?),
        None => tool_use(params)?,
    };
    Ok(Request { id, call, is_tool: method.is(CALL), message: message.clone() })
}

fn tool_use(params: Raw) -> Result<ToolUse, String> {
    let [tool, args, ..] = fields(params, ["name", "arguments", "requestState", "inputResponses"])?;
    let tool = tool.and_then(Raw::string).ok_or("`params.name` must be a string")?.into_owned();
    let args = match args.and_then(Raw::present) {
        None => Json::empty_object(),
        Some(args) if args.is_object() => args.to_json(),
        Some(_) => return Err("`params.arguments` must be an object".into()),
    };
    Ok(ToolUse::new(tool, args))
}

fn method_args(params: Raw) -> Result<Json, String> {
    if params.present().is_some() && !params.is_object() {
        return Err("`params` must be an object".into());
    }
    if !params.members().is_empty() {
        fields(params, ["uri", "name", "arguments", "requestState", "inputResponses"])?;
    }
    Ok(Object::without(params, &PROTOCOL_PARAMS).to_json())
}

/// The members of these names, provided that nothing else could be taken for one of them.
fn fields<'a, const N: usize>(
    object: Raw<'a>,
    names: [&str; N],
) -> Result<[Option<Raw<'a>>; N], String> {
    let (members, folded, mut found) = (object.members(), names.map(fold), [None; N]);
    if members.is_empty() {
        return Err("a message, and the `params` of a call, must be an object with members".into());
    }
    for (name, value) in members {
        let key = fold(&name);
        match folded.iter().position(|known| *known == key) {
            Some(at) if name == names[at] && found[at].is_none() => found[at] = Some(value),
            // A JavaScript object can inherit its members from `__proto__`.
            None if name != "__proto__" => {}
            _ => return Err(format!("`{}` is repeated or misspelt", shorten(&name, 80))),
        }
    }
    Ok(found)
}

pub fn envelope() -> Object {
    Object::new().text("jsonrpc", "2.0")
}

pub fn text_block(text: &str) -> Object {
    Object::new().text("type", "text").text("text", text)
}

/// The `error` of an answer that is ours.
pub fn own_error(code: i32, why: &str) -> Object {
    Object::new().json("code", code).text("message", format!("Checkrein: {why}"))
}

pub fn error(id: &str, code: i32, why: &str) -> Object {
    envelope().json("id", id).json("error", own_error(code, why))
}
