//! Counts what one evaluation spends, and stops it at the limits.

use std::cell::Cell;

const MAX_STEPS: usize = 10_000_000;
const MAX_MADE_BYTES: usize = 64 << 20;
/// How much text one step reads.
pub const BYTES_PER_STEP: usize = 32;

/// Why an expression has no value. No message holds a value from the run.
#[derive(Debug)]
pub enum Fault {
    /// `&&`, `||`, `all` and `exists` overlook this where their other operands decide.
    Error(Box<str>),
    /// Nothing overlooks this.
    Limit(Box<str>),
}

pub type Result<T, E = Fault> = std::result::Result<T, E>;

impl Fault {
    #[cold]
    pub fn new(message: impl Into<Box<str>>) -> Self {
        Self::Error(message.into())
    }

    pub fn message(&self) -> &str {
        let (Self::Error(message) | Self::Limit(message)) = self;
        message
    }
}

#[derive(Default)]
pub struct Meter {
    steps: Cell<usize>,
    made_bytes: Cell<usize>,
}

impl Meter {
    #[inline]
    pub fn step(&self, steps: usize) -> Result<()> {
        self.steps.update(|spent| spent.saturating_add(steps));
        if self.steps.get() > MAX_STEPS { Err(over(MAX_STEPS / 1_000_000, "million steps")) } else { Ok(()) }
    }

    /// Pays for reading text.
    pub fn read(&self, bytes: usize) -> Result<()> {
        self.step(bytes / BYTES_PER_STEP)
    }

    /// Pays for memory. Whatever can be far larger than its inputs is paid for before it is allocated.
    pub fn make(&self, bytes: usize) -> Result<()> {
        self.made_bytes.update(|spent| spent.saturating_add(bytes));
        if self.made_bytes.get() > MAX_MADE_BYTES { Err(over(MAX_MADE_BYTES >> 20, "MiB made")) } else { Ok(()) }
    }
}

#[cold]
fn over(limit: usize, unit: &str) -> Fault {
    Fault::Limit(format!("the cost limit of {limit} {unit} is spent; work on less data, or do this in a tool").into())
}
