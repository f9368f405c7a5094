//! Evaluates one compiled set of policies within a budget, on virtual machines that it reuses.

use std::{
    num::NonZeroU32,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use regorus::{
    Value,
    rvm::{Program, RegoVM, vm::VmError},
    utils::limits::ExecutionTimerConfig,
};

use super::{
    Policy,
    compile::{Origins, compile},
    functions::{ALLOWANCE, FAILURE},
    history::REACHED,
};
use crate::PolicyProblem;

const STEPS_BETWEEN_CLOCK_READS: NonZeroU32 = NonZeroU32::new(256).unwrap();

/// The most work that one evaluation may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    steps: usize,
    /// Of the values that built-in functions build.
    bytes: usize,
    /// Steps give the same answer on every machine, but one step can scan a long text. This ends what they miss.
    time: Duration,
}

impl Budget {
    /// Short enough to spend on a thread that other tasks are waiting for.
    pub const BRIEF: Self = Self { steps: 20_000, bytes: 1 << 20, time: Duration::from_millis(10) };

    /// Enough for many passes over that much input and data, and not for a pass for each of its items.
    pub fn for_bytes(bytes: usize) -> Self {
        Self { steps: 5_000_000 + 32 * bytes, bytes: (128 << 20) + 64 * bytes, time: Duration::from_secs(30) }
    }
}

/// Why an evaluation gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the rules passed their limit of work for one call; look for a loop inside a loop")]
    Spent,
    #[error("the rules read the history, and none was given")]
    NeedsHistory,
    #[error("{0}")]
    Error(String),
}

/// The values of the decision rules.
pub struct Answer {
    pub deny: Value,
    pub needs_approval: Value,
    pub allow: Value,
    pub reads_history: bool,
}

pub struct Machine {
    program: Arc<Program>,
    origins: Origins,
    data: Value,
    idle: Mutex<Vec<RegoVM>>,
}

impl Machine {
    /// Compiles `own`, which may use the other rules of `lent` but takes no decision rule from it.
    pub fn new(own: &[Policy], lent: &[Policy], data: Value) -> Result<Self, PolicyProblem> {
        let (program, origins) = compile(own, lent, &data)?;
        let machine = Self { program: Arc::new(program), origins, data, idle: Mutex::default() };
        let first = machine.start().map_err(|error| machine.origins.explain(&error))?;
        machine.idle.lock().push(first);
        Ok(machine)
    }

    fn start(&self) -> Result<RegoVM, VmError> {
        let mut vm = RegoVM::new();
        vm.load_program(self.program.clone());
        vm.set_data(self.data.clone())?;
        Ok(vm)
    }

    /// Whether the decision rules depend on a rule of this name, in any package.
    pub fn uses(&self, name: &str) -> bool {
        self.program.rule_infos.iter().any(|rule| {
            rule.name
                .trim_end_matches(['"', ']'])
                .strip_suffix(name)
                .is_some_and(|package| package.ends_with(['.', '"']))
        })
    }

    /// A failure comes with its file and line.
    pub fn evaluate(&self, input: &Value, budget: Budget) -> Result<Answer, (Failure, PolicyProblem)> {
        let idle = self.idle.lock().pop();
        let mut vm = idle.unwrap_or_else(|| self.start().expect("the first machine took the same program and data"));
        vm.set_max_instructions(budget.steps);
        let timer = ExecutionTimerConfig { limit: budget.time, check_interval: STEPS_BETWEEN_CLOCK_READS };
        vm.set_execution_timer_config(Some(timer));
        vm.set_input(input.clone());
        ALLOWANCE.set(budget.bytes);
        REACHED.set(false);
        let result = catch_unwind(AssertUnwindSafe(|| vm.execute()));
        let failure = match (FAILURE.take(), result) {
            (Some(failure), _) => failure,
            (None, Ok(Ok(Value::Array(ref rules)))) if let [deny, needs_approval, allow] = rules.as_slice() => {
                // A machine holds on to its last input, which is small only under the brief budget.
                if budget == Budget::BRIEF {
                    self.idle.lock().push(vm);
                }
                return Ok(Answer {
                    deny: deny.clone(),
                    needs_approval: needs_approval.clone(),
                    allow: allow[0].clone(),
                    reads_history: REACHED.get(),
                });
            }
            (None, Ok(Err(VmError::InstructionLimitExceeded { .. } | VmError::TimeLimitExceeded { .. }))) => {
                Failure::Spent
            }
            (None, Ok(Err(VmError::RuleCallDepthExceeded { limit, .. }))) => {
                Failure::Error(format!("rules depend on rules more than {} deep", limit - 1))
            }
            (None, Ok(Err(error))) => Failure::Error(error.to_string()),
            (None, _) => Failure::Error("the evaluator broke down".to_owned()),
        };
        let problem = self.origins.at(&self.program, vm.get_pc(), failure.to_string());
        Err((failure, problem))
    }
}
