//! Pages of runs, approvals and incidents.

use sqlx::QueryBuilder;

use super::{Runs, rows::*};
use crate::Result;

macro_rules! select_runs {
    () => {
        "SELECT id, tenant, flow_id, version, sub, by_agent, started_at, updated_at,
         status, rollback, needs_person, set_aside, result_seq, wake_at FROM runs"
    };
}
pub(super) use select_runs;

pub(super) type RunColumns =
    (String, String, String, i64, String, bool, i64, i64, String, String, bool, bool, i64, Option<i64>);

pub(super) fn run_row(columns: RunColumns) -> RunRow {
    let (
        id,
        tenant,
        flow_id,
        version,
        sub,
        by_agent,
        started_at,
        updated_at,
        status,
        rollback,
        needs_person,
        set_aside,
        result_seq,
        wake_at,
    ) = columns;
    let state = RunState { status, rollback, needs_person, set_aside, result_seq, wake_at };
    RunRow { id, tenant, flow_id, version, sub, by_agent, started_at, updated_at, state }
}

/// Which runs to list. Empty fields are ignored. Ids sort by time, so they stand for both cursors and times.
#[derive(Debug, Default)]
pub struct RunFilter<'a> {
    pub tenant: &'a str,
    pub flow_id: &'a str,
    pub status: &'a str,
    pub sub: &'a str,
    pub only_by_agents: bool,
    pub from_id: &'a str,
    pub before_id: &'a str,
}

#[derive(Debug)]
pub struct RequestFilter<'a> {
    pub tenant: &'a str,
    pub kind: RequestKind,
    /// Empty for every run's.
    pub run_id: &'a str,
    /// The run and number after which the page starts.
    pub after: (&'a str, i64),
}

impl Runs {
    pub(super) async fn select_runs(&self, filter: &RunFilter<'_>, most: i64) -> Result<Vec<RunRow>> {
        let tests = [
            (" AND flow_id = ", filter.flow_id),
            (" AND status = ", filter.status),
            (" AND sub = ", filter.sub),
            (" AND id >= ", filter.from_id),
            (" AND id < ", filter.before_id),
        ];
        let rows: Vec<RunColumns> = with_pool!(self.store, read, |pool| {
            let mut select = QueryBuilder::new(concat!(select_runs!(), " WHERE tenant = "));
            select.push_bind(filter.tenant);
            for (test, value) in tests.into_iter().filter(|(_, value)| !value.is_empty()) {
                select.push(test).push_bind(value);
            }
            if filter.only_by_agents {
                select.push(" AND by_agent");
            }
            // A partial index is used only where the query spells out its condition.
            if !matches!(filter.status, "" | "completed") {
                select.push(" AND status <> 'completed'");
            }
            select.push(" ORDER BY id DESC LIMIT ").push_bind(most).build_query_as().fetch_all(pool).await?
        });
        Ok(rows.into_iter().map(run_row).collect())
    }

    pub(super) async fn select_requests(&self, filter: &RequestFilter<'_>, most: i64) -> Result<Vec<RequestRow>> {
        let RequestFilter { tenant, kind, run_id, after } = *filter;
        let rows: Vec<(String, i64, String, Vec<u8>)> = with_pool!(self.store, read, |pool| {
            let mut select = QueryBuilder::new("SELECT run_id, number, flow_id, body FROM requests WHERE tenant = ");
            select.push_bind(tenant).push(" AND kind = ").push_bind(kind.name());
            if !run_id.is_empty() {
                select.push(" AND run_id = ").push_bind(run_id);
            }
            select.push(" AND (run_id, number) > (").push_bind(after.0).push(", ").push_bind(after.1);
            select.push(") ORDER BY run_id, number LIMIT ").push_bind(most).build_query_as().fetch_all(pool).await?
        });
        let row = |(run_id, number, flow_id, body)| RequestRow {
            run_id,
            kind,
            number,
            tenant: tenant.to_owned(),
            flow_id,
            body,
        };
        Ok(rows.into_iter().map(row).collect())
    }
}
