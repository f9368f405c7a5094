//! The one number type: exact 64-bit integers, floats for fractions, and decimals where an author asks for them.

use std::{cmp::Ordering, fmt};

use countersign_data::json;
use rust_decimal::{Decimal, RoundingStrategy};
use serde_json::Number;

use super::meter::{Fault, Result};

/// From here on a float no longer tells neighbouring integers apart.
const EXACT_FLOATS: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

#[derive(Debug, Clone, Copy)]
pub enum Num {
    /// From `i64::MIN` to `u64::MAX`.
    Int(i128),
    /// Finite, and whole only beyond [`EXACT_FLOATS`].
    Float(f64),
    Decimal(Decimal),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl From<&Number> for Num {
    #[inline]
    fn from(number: &Number) -> Self {
        let whole = |number: &Number| number.as_i128().map(Self::Int);
        whole(number).unwrap_or_else(|| {
            let float = number.as_f64().unwrap_or_default();
            json::float(float).as_ref().and_then(whole).unwrap_or(Self::Float(float))
        })
    }
}

impl Num {
    pub fn int(value: i128) -> Result<Self> {
        if (i64::MIN.into()..=u64::MAX.into()).contains(&value) { Ok(Self::Int(value)) } else { Err(too_wide()) }
    }

    pub fn float(value: f64) -> Result<Self> {
        json::float(value).map(|number| Self::from(&number)).ok_or_else(|| Fault::new("the number is out of range"))
    }

    pub fn is_zero(self) -> bool {
        self.compare(Self::Int(0)).is_eq()
    }

    /// The number as an integer, if it is whole.
    pub fn whole(self) -> Option<i128> {
        match self {
            Self::Int(value) => Some(value),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
            Self::Decimal(value) => value.is_integer().then(|| value.normalize().mantissa()),
        }
    }

    pub fn nearest_float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
            // The library's own conversion can miss the nearest float.
            Self::Decimal(value) => value.to_string().parse().unwrap_or_default(),
        }
    }

    /// The decimal that a person would have typed for this number: 0.1, and not the float's 55 digits.
    pub fn decimal(self) -> Result<Decimal> {
        let decimal = match self {
            Self::Decimal(value) => Ok(value),
            _ if let Some(whole) = self.whole() => Decimal::try_from_i128_with_scale(whole, 0),
            _ => Decimal::from_str_exact(&self.nearest_float().to_string()),
        };
        decimal.map_err(|_| too_many_digits())
    }

    pub fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(&b),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(&b),
            (Self::Int(a), Self::Float(b)) => {
                a.cmp(&(b as i128)).then(0.0_f64.partial_cmp(&b.fract()).unwrap_or(Ordering::Equal))
            }
            (Self::Decimal(a), _) => match (other.decimal(), other.nearest_float()) {
                (Ok(b), _) => a.cmp(&b),
                (Err(_), tiny) if tiny.abs() < 1.0 => self.nearest_float().total_cmp(&tiny),
                (Err(_), huge) => 0.0_f64.total_cmp(&huge),
            },
            _ => other.compare(self).reverse(),
        }
    }

    #[inline]
    pub fn apply(self, operator: Arithmetic, other: Self) -> Result<Self> {
        use Arithmetic::*;
        match (self, operator, other) {
            (Self::Int(a), Add, Self::Int(b)) => Self::int(a + b),
            (Self::Int(a), Subtract, Self::Int(b)) => Self::int(a - b),
            (Self::Int(a), Multiply, Self::Int(b)) => Self::int(a.saturating_mul(b)),
            (_, Divide | Remainder, _) if other.is_zero() => Err(Fault::new("division by zero")),
            (Self::Int(a), Remainder, Self::Int(b)) => Self::int(a % b),
            (Self::Int(a), Divide, Self::Int(b)) if a % b == 0 => Self::int(a / b),
            (Self::Decimal(_), ..) | (.., Self::Decimal(_)) => self.apply_as_decimals(operator, other),
            (_, Add | Subtract | Multiply, _) if let Some(exact) = self.apply_as_integers(operator, other) => Ok(exact),
            _ => self.apply_as_floats(operator, other),
        }
    }

    /// JSON reads 1e18 as a float, yet `1e18 + 1` has an exact answer.
    fn apply_as_integers(self, operator: Arithmetic, other: Self) -> Option<Self> {
        let (a, b) = (self.whole()?, other.whole()?);
        Self::int(a).ok()?.apply(operator, Self::int(b).ok()?).ok()
    }

    fn apply_as_decimals(self, operator: Arithmetic, other: Self) -> Result<Self> {
        let (a, b) = (self.decimal()?, other.decimal()?);
        let result = match operator {
            Arithmetic::Add => a.checked_add(b),
            Arithmetic::Subtract => a.checked_sub(b),
            Arithmetic::Multiply => a.checked_mul(b),
            Arithmetic::Divide => a.checked_div(b).map(|quotient| quotient.normalize()),
            Arithmetic::Remainder => a.checked_rem(b),
        };
        result.map(Self::Decimal).ok_or_else(too_many_digits)
    }

    fn apply_as_floats(self, operator: Arithmetic, other: Self) -> Result<Self> {
        let (a, b) = (self.nearest_float(), other.nearest_float());
        let result = match operator {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a * b,
            Arithmetic::Divide => a / b,
            Arithmetic::Remainder => a % b,
        };
        let rounded = |number| matches!(number, Self::Int(value) if value as f64 as i128 != value);
        // A number such as 6.02e23 never claimed to be exact, so neither does a result made from it.
        let approximate = |number| matches!(number, Self::Float(value) if value.abs() >= EXACT_FLOATS);
        let too_large = result.abs() >= EXACT_FLOATS && !approximate(self) && !approximate(other);
        if rounded(self) || rounded(other) || too_large {
            return Err(Fault::new("a fraction would round an integer above 2^53; use decimal()"));
        }
        Self::float(result)
    }

    /// Rounds as the number is written, so that 2.675 goes up to 2.68. A decimal keeps its trailing zeros.
    pub fn round(self, places: u32, strategy: RoundingStrategy) -> Result<Self> {
        match self {
            Self::Decimal(value) => {
                let mut rounded = value.round_dp_with_strategy(places, strategy);
                rounded.rescale(places);
                Ok(Self::Decimal(if rounded.is_zero() { rounded.abs() } else { rounded }))
            }
            Self::Float(value) if value.fract() != 0.0 => {
                // The floats that no decimal holds are tiny, and only their sign can matter.
                let decimal = self.decimal().unwrap_or_else(|_| {
                    let least = Decimal::new(value.signum() as i64, Decimal::MAX_SCALE);
                    Decimal::from_f64_retain(value).filter(|near| !near.is_zero()).unwrap_or(least)
                });
                Self::float(Self::Decimal(decimal.round_dp_with_strategy(places, strategy)).nearest_float())
            }
            _ => Ok(self),
        }
    }

    /// The JSON number that is exactly this one.
    pub fn to_json(self) -> Result<Number> {
        match self {
            Self::Int(value) => Number::from_i128(value).ok_or_else(too_wide),
            Self::Float(value) => json::float(value).ok_or_else(too_wide),
            Self::Decimal(_) if let Some(whole) = self.whole() => Self::Int(whole).to_json(),
            Self::Decimal(_) => match Self::float(self.nearest_float())? {
                float if self.compare(float).is_eq() => float.to_json(),
                _ => Err(Fault::new("no JSON number holds the decimal exactly; use .round(places) or string()")),
            },
        }
    }
}

impl fmt::Display for Num {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => json::float(*value).ok_or(fmt::Error)?.fmt(f),
            Self::Decimal(value) => value.fmt(f),
        }
    }
}

fn too_wide() -> Fault {
    Fault::new("overflow: the integer does not fit in 64 bits; for more digits use string() of a decimal()")
}

fn too_many_digits() -> Fault {
    Fault::new("overflow: the number does not fit in a decimal's 28 digits")
}
