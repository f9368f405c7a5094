//! What an expression sees, borrowed from the run's state.

use countersign_data::Timestamp;
use countersign_flow::expr::{Bindings, ExprError, Table, Template};
use serde_json::Value;

use super::Decider;
use crate::{payload::*, state::*};

pub(super) struct Sight<'a> {
    run: &'a Run,
    step: Step,
    now: Timestamp,
    /// How the node itself has just ended, which the state does not hold yet.
    pub own: Option<(Table, &'a Value)>,
    /// The arguments of the call that an undo would reverse.
    pub args: Option<&'a Value>,
}

impl Decider<'_> {
    pub(super) fn sight(&self, step: Step) -> Sight<'_> {
        Sight { run: self.run, step, now: self.context.now, own: None, args: None }
    }
}

impl Sight<'_> {
    /// The node's scope, then those around it as far as its flow's own.
    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        let outer =
            |scope: &&Scope| scope.item.as_ref().and(scope.parent).map(|parent| &self.run.scopes[&parent.scope]);
        std::iter::successors(Some(&self.run.scopes[&self.step.scope]), outer)
    }

    pub fn evaluate(&self, template: &Template) -> Result<Data, Failure> {
        template.evaluate(self).map(Data).map_err(expression_error)
    }

    /// Evaluates the setting called `key` and reads it.
    pub fn setting<T>(
        &self,
        key: &str,
        template: &Template,
        read: fn(&Value) -> Result<T, String>,
    ) -> Result<T, Failure> {
        Ok(self.checked(key, template, read)?.1)
    }

    /// As [`Self::setting`], and keeps the value too.
    pub fn checked<T>(
        &self,
        key: &str,
        template: &Template,
        read: fn(&Value) -> Result<T, String>,
    ) -> Result<(Data, T), Failure> {
        let value = self.evaluate(template)?;
        let read = read(&value).map_err(|error| expression_error(format!("bad \"{key}\": {error}")))?;
        Ok((value, read))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        template: Option<&Template>,
        read: fn(&Value) -> Result<T, String>,
    ) -> Result<Option<T>, Failure> {
        template.map(|template| self.setting(key, template, read)).transpose()
    }

    pub fn holds(&self, condition: &Template) -> Result<bool, Failure> {
        condition.holds(self).map_err(|error: ExprError| expression_error(format!("bad \"when\": {error}")))
    }
}

fn expression_error(error: impl ToString) -> Failure {
    Failure::new("expression_error", error.to_string())
}

impl Bindings for Sight<'_> {
    fn variable(&self, name: &str) -> Option<&Value> {
        let scope = &self.run.scopes[&self.step.scope];
        match name {
            "input" => Some(&scope.input),
            "item" => scope.item.as_ref().map(|item| &item.items[item.index]),
            "index" => scope.item.as_ref().map(|item| &item.index_value),
            "result" => self.args.and(self.own).map(|(_, result)| result),
            "args" => self.args,
            _ => None,
        }
    }

    fn entry(&self, table: Table, id: &str) -> Option<&Value> {
        let mut found =
            self.scopes().enumerate().filter_map(|(depth, scope)| Some((depth, scope, scope.graph.0.names.get(id)?)));
        let (depth, scope, port) = found.next()?;
        let slot = &scope.slots[port.node];
        // The first member of a failover group speaks for all. Another has an output only if it won.
        if port.member > 0 && (table == Table::Errors || port.member != slot.member) {
            return None;
        }
        match (self.own.filter(|_| depth == 0 && port.node == self.step.node), table) {
            (Some((own, value)), _) => (own == table).then_some(value),
            (None, Table::Nodes) => slot.output.as_deref(),
            (None, Table::Errors) => slot.error.as_deref(),
        }
    }

    fn ids(&self, table: Table) -> Vec<&str> {
        let ids = self.scopes().flat_map(|scope| scope.graph.0.names.keys()).map(|id| &**id);
        ids.filter(|id| self.entry(table, id).is_some()).collect()
    }

    fn now(&self) -> Timestamp {
        self.now
    }
}
