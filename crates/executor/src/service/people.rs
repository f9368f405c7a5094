//! Lists what waits for a person, and takes what they say.

use countersign_connectors::Tool;
use countersign_engine::{
    self as engine, Action, ApprovalKind, ApprovalView, Command, Decision, IncidentView, WithDecision, WithResolution,
};
use countersign_host::{Caller, Page, Problem, Role};
use countersign_proto::*;
use countersign_store::executor::{RequestFilter, RequestKind, RequestRow};
use serde::de::DeserializeOwned;

use super::{json_field, runs::bad_cursor, user_data};
use crate::{Executor, ids::RunId};

const MAX_COMMENT_BYTES: usize = 10_000;

fn comment(text: String) -> Result<Option<String>, Problem> {
    if text.len() > MAX_COMMENT_BYTES {
        return Err(Problem::too_large(format!("the comment is larger than the limit of {MAX_COMMENT_BYTES} bytes")));
    }
    Ok(Some(text).filter(|text| !text.is_empty()))
}

fn read<View: DeserializeOwned>(row: &RequestRow) -> Result<(RunId, View), Problem> {
    let view =
        serde_json::from_slice(&row.body).map_err(|error| Problem::internal(format!("{:?}", error.classify())))?;
    Ok((RunId::parse(&row.run_id)?, view))
}

fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

fn approval(row: &RequestRow) -> Result<Approval, Problem> {
    let (run, view): (_, ApprovalView) = read(row)?;
    let mut reasons: Vec<String> = view.calls.iter().flat_map(|call| call.reasons.clone()).collect();
    reasons.sort();
    reasons.dedup();
    let single = view.calls.first().filter(|_| view.kind == ApprovalKind::Call);
    let batch = view.calls.iter().filter(|_| view.kind == ApprovalKind::Batch).map(|call| BatchCall {
        call: call.call.to_string(),
        tool: call.tool.to_string(),
        args_json: json_field(Some(&call.args)),
        reasons: call.reasons.clone(),
    });
    Ok(Approval {
        id: run.request(row.kind, row.number),
        run_id: row.run_id.clone(),
        flow_id: row.flow_id.clone(),
        node: view.node.to_string(),
        kind: word(view.kind),
        digest: view.digest.to_string(),
        reasons,
        tool: single.map(|call| call.tool.to_string()).unwrap_or_default(),
        args_json: json_field(single.map(|call| &call.args)),
        subject_json: json_field(view.subject.as_ref()),
        choices_json: json_field(view.choices.as_ref()),
        schema_json: json_field(view.schema.as_ref()),
        calls: batch.collect(),
        sub: view.sub,
        azp: view.azp,
        requested_at_ms: view.requested_at.0,
        expires_at_ms: view.expires_at.0,
    })
}

fn incident(row: &RequestRow) -> Result<Incident, Problem> {
    let (run, view): (_, IncidentView) = read(row)?;
    let (node, tool, call_id) =
        view.of.map(|of| (of.node.to_string(), of.tool.to_string(), run.key(&of.call))).unwrap_or_default();
    Ok(Incident {
        id: run.request(row.kind, row.number),
        run_id: row.run_id.clone(),
        flow_id: row.flow_id.clone(),
        kind: word(view.kind),
        node,
        tool,
        args_json: json_field(view.args.as_ref()),
        message: view.message,
        call_id,
        opened_at_ms: view.opened_at.0,
    })
}

impl Executor {
    async fn page(
        &self,
        caller: &Caller,
        kind: RequestKind,
        run_id: &str,
        cursor: &str,
        limit: u32,
    ) -> Result<(Vec<RequestRow>, String), Problem> {
        caller.require(&[Role::Approver, Role::Auditor], &format!("list {}s", kind.name()))?;
        let Ok(run) = (!run_id.is_empty()).then(|| RunId::parse(run_id)).transpose() else {
            return Ok(Default::default());
        };
        let after =
            (!cursor.is_empty()).then(|| RunId::parse_request(cursor, kind).map_err(|_| bad_cursor())).transpose()?;
        let after = after.as_ref().map_or(("", 0), |(run, number)| (&run.text, *number));
        let (page, run_id) = (Page::new(limit), run.as_ref().map_or("", |run| &run.text));
        let mut rows = self
            .runtime
            .journal
            .list_requests(&RequestFilter { tenant: &caller.tenant, kind, run_id, after }, page.rows())
            .await?;
        let next = page.cut(&mut rows, |row| {
            RunId::parse(&row.run_id).map(|run| run.request(kind, row.number)).unwrap_or_default()
        });
        Ok((rows, next))
    }

    /// The run that an approval or incident of the caller's tenant belongs to, and its row if it is still open.
    async fn request(
        &self,
        caller: &Caller,
        kind: RequestKind,
        id: &str,
    ) -> Result<(RunId, Option<RequestRow>), Problem> {
        let (run, number) = RunId::parse_request(id, kind)?;
        if self.runtime.journal.run(&run.text).await?.is_none_or(|row| row.tenant != caller.tenant) {
            return Err(Problem::not_found(kind.name(), id));
        }
        let filter = RequestFilter {
            tenant: &caller.tenant,
            kind,
            run_id: &run.text,
            after: (&run.text, number.saturating_sub(1)),
        };
        let row = self.runtime.journal.list_requests(&filter, 1).await?.pop().filter(|row| row.number == number);
        Ok((run, row))
    }

    fn tool(&self, caller: &Caller, name: &str) -> Option<&Tool> {
        self.runtime.tools.get(&caller.tenant, name).map(|tool| &**tool)
    }

    pub(super) async fn approvals(
        &self,
        caller: Caller,
        request: ListApprovalsRequest,
    ) -> Result<ListApprovalsResponse, Problem> {
        let kind = RequestKind::Approval;
        let (rows, next) = if request.approval_id.is_empty() {
            self.page(&caller, kind, &request.run_id, &request.cursor, request.limit).await?
        } else {
            caller.require(&[Role::Approver, Role::Auditor], "see an approval")?;
            (Vec::from_iter(self.request(&caller, kind, &request.approval_id).await?.1), String::new())
        };
        Ok(ListApprovalsResponse { items: rows.iter().map(approval).collect::<Result<_, _>>()?, next })
    }

    pub(super) async fn incidents(
        &self,
        caller: Caller,
        request: ListIncidentsRequest,
    ) -> Result<ListIncidentsResponse, Problem> {
        let (rows, next) =
            self.page(&caller, RequestKind::Incident, &request.run_id, &request.cursor, request.limit).await?;
        Ok(ListIncidentsResponse { items: rows.iter().map(incident).collect::<Result<_, _>>()?, next })
    }

    pub(super) async fn decide(
        &self,
        caller: Caller,
        request: DecideApprovalRequest,
    ) -> Result<DecideApprovalResponse, Problem> {
        caller.require_person(&[Role::Approver], "decide an approval")?;
        let (run, row) = self.request(&caller, RequestKind::Approval, &request.approval_id).await?;
        let (args, answer) =
            (user_data("\"args\"", &request.args_json)?, user_data("\"answer\"", &request.answer_json)?);
        // A slip in an edit must leave the approval pending, not fail the call.
        if let (Some(args), Some(row)) = (&args, &row)
            && let Some(tool) = self.tool(&caller, &approval(row)?.tool)
        {
            let unsuitable = |error| format!("the arguments do not suit \"{}\": {error}", tool.definition.name);
            tool.check(args).map_err(|error| Problem::unprocessable("invalid_arguments", unsuitable(error)))?;
        }
        let decision = Decision {
            approval: request.approval_id.into(),
            digest: request.digest,
            approve: request.approve,
            strike: request.strike.into_iter().map(Into::into).collect(),
            data: WithDecision { args, answer, comment: comment(request.comment)? },
        };
        let by = self.runtime.command(&run, &Command { by: caller.sub, action: Action::Decide(decision) }).await?;
        Ok(DecideApprovalResponse { run_id: run.text.to_string(), approved: request.approve, by })
    }

    pub(super) async fn resolve(
        &self,
        caller: Caller,
        request: ResolveIncidentRequest,
    ) -> Result<ResolveIncidentResponse, Problem> {
        caller.require_person(&[Role::Approver], "resolve an incident")?;
        let resolution = match request.resolution() {
            Resolution::Succeeded => engine::Resolution::Succeeded,
            Resolution::Failed => engine::Resolution::Failed,
            Resolution::Retry => engine::Resolution::Retry,
            Resolution::Unspecified => {
                return Err(Problem::invalid("invalid_request", "the request names no resolution"));
            }
        };
        let (run, row) = self.request(&caller, RequestKind::Incident, &request.incident_id).await?;
        let result = user_data("\"result\"", &request.result_json)?;
        if let (Resolution::Succeeded, Some(row)) = (request.resolution(), &row)
            && let Some(schema) =
                self.tool(&caller, &incident(row)?.tool).and_then(|tool| tool.definition.output_schema.as_ref())
        {
            let unsuitable = |error| {
                Problem::unprocessable("invalid_result", format!("\"result\" breaks the tool's output schema: {error}"))
            };
            schema.check(&result.clone().unwrap_or_default()).map_err(unsuitable)?;
        }
        let data = WithResolution { result, comment: comment(request.comment)? };
        let action = Action::Resolve { incident: request.incident_id.into(), resolution, data };
        let by = self.runtime.command(&run, &Command { by: caller.sub, action }).await?;
        Ok(ResolveIncidentResponse { run_id: run.text.to_string(), by })
    }
}
