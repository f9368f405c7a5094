//! Arithmetic that keeps money exact: `0.1 + 0.2` is `0.3`, and `1.1 * 100` is not above `110`.

use regorus::{Value, unstable::ArithOp};
use rust_decimal::Decimal;

/// Two numbers with no more decimal places than this multiply with no rounding.
const MAX_PLACES: u32 = 14;

/// `None` unless both are numbers that `op` can take.
pub fn apply(op: &ArithOp, left: &Value, right: &Value) -> Option<Value> {
    let (Value::Number(a), Value::Number(b)) = (left, right) else { return None };
    if !(a.is_integer() && b.is_integer())
        && let Some(exact) = in_decimals(op, left, right)
    {
        return Some(exact);
    }
    let result = match op {
        ArithOp::Add => a.add(b),
        ArithOp::Sub => a.sub(b),
        ArithOp::Mul => a.mul(b),
        ArithOp::Div => a.clone().divide(b),
        ArithOp::Mod => a.clone().modulo(b),
    };
    result.ok().map(Value::Number)
}

fn in_decimals(op: &ArithOp, left: &Value, right: &Value) -> Option<Value> {
    // A float prints as the shortest digits that give it back, which are the ones that somebody wrote.
    let decimal =
        |value: &Value| Decimal::from_str_exact(&value.to_string()).ok().filter(|it| it.scale() <= MAX_PLACES);
    let (a, b) = (decimal(left)?, decimal(right)?);
    let result = match op {
        ArithOp::Add => a.checked_add(b),
        ArithOp::Sub => a.checked_sub(b),
        ArithOp::Mul => a.checked_mul(b),
        ArithOp::Div => a.checked_div(b),
        ArithOp::Mod => None,
    };
    Value::from_numeric_string(&result?.normalize().to_string()).ok()
}
