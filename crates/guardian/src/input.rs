//! The `input` document that policies judge.

use std::sync::LazyLock;

use countersign_data::{MAX_DEPTH, json};
use countersign_proto::JudgeCallRequest;
use jiter::{Jiter, Peek};
use regorus::{Value, value::Object};

pub const FIELDS: [&str; 9] = ["args", "azp", "flow", "history", "origin", "scopes", "sub", "tenant", "tool"];
pub const TOOL_FIELDS: [&str; 2] = ["effect", "name"];
pub const HISTORY_FIELDS: [&str; 5] = ["args", "result", "status", "time", "tool"];
pub const ORIGINS: [&str; 3] = ["flow", "client", "model"];
pub const EFFECTS: [&str; 3] = ["read", "idempotent", "once"];
pub const STATUSES: [&str; 4] = ["in_flight", "succeeded", "failed", "unknown"];

static KEYS: LazyLock<([Value; 9], [Value; 2])> =
    LazyLock::new(|| (FIELDS.map(Value::from), TOOL_FIELDS.map(Value::from)));

/// Where no history was sent it is null, which no rule gets to see.
pub fn build(call: &JudgeCallRequest) -> Result<Value, String> {
    let parse = |what: &str, json: &[u8]| {
        let mut reader = Jiter::new(json);
        let value = reader.peek().ok().and_then(|first| read(&mut reader, first, 0));
        value.filter(|_| reader.finish().is_ok()).ok_or_else(|| format!("the call's {what} cannot be read as JSON"))
    };
    let args = parse("arguments", &call.args_json)?;
    let history = if call.history_json.is_empty() { Value::Null } else { parse("history", &call.history_json)? };
    let text = |text: &String| Value::from(text.as_str());
    let scopes = call.scopes.iter().map(text).collect::<Vec<_>>().into();
    let [azp, flow, origin, sub, tenant] = [&call.azp, &call.flow, &call.origin, &call.sub, &call.tenant].map(text);
    let tool = object(&KEYS.1, [&call.effect, &call.tool].map(text));
    Ok(object(&KEYS.0, [args, azp, flow, history, origin, scopes, sub, tenant, tool]))
}

/// regorus's own reader stops at half the depth that a call's data may have.
fn read(reader: &mut Jiter<'_>, first: Peek, depth: usize) -> Option<Value> {
    Some(match first {
        Peek::Null => reader.known_null().ok().map(|()| Value::Null)?,
        Peek::True | Peek::False => reader.known_bool(first).ok()?.into(),
        Peek::String => reader.known_str().ok()?.into(),
        // The history holds arguments and results two levels down.
        Peek::Array | Peek::Object if depth == MAX_DEPTH + 2 => return None,
        Peek::Array => {
            let (mut items, mut next) = (Vec::new(), reader.known_array().ok()?);
            while let Some(first) = next {
                items.push(read(reader, first, depth + 1)?);
                next = reader.array_step().ok()?;
            }
            items.into()
        }
        Peek::Object => {
            let (mut fields, mut next) = (Vec::new(), reader.known_object().ok()?.map(Value::from));
            while let Some(key) = next {
                let first = reader.peek().ok()?;
                fields.push((key, read(reader, first, depth + 1)?));
                next = reader.next_key().ok()?.map(Value::from);
            }
            fields.into_iter().collect::<Object>().into()
        }
        _ => {
            let number = json::number(str::from_utf8(reader.known_number_bytes(first).ok()?).ok()?).ok()?;
            let whole = number.as_u64().map(Value::from).or_else(|| number.as_i64().map(Value::from));
            whole.or_else(|| number.as_f64().map(Value::from))?
        }
    })
}

fn object<const N: usize>(keys: &[Value; N], values: [Value; N]) -> Value {
    keys.iter().cloned().zip(values).collect::<Object>().into()
}
