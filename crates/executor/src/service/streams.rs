//! Streams a run's journal: as events to watch, or as an evidence bundle.

use std::collections::BTreeMap;

use async_stream::try_stream;
use countersign_data::json;
use countersign_evidence::{Chain, Record, Segment, bundle};
use countersign_host::{Caller, Problem};
use countersign_proto::*;
use countersign_store::executor::StoredSegment;
use futures::{StreamExt, stream::BoxStream};
use serde_json::value::RawValue;
use tonic::Status;

use super::{
    INSIDERS,
    runs::{POLL, has_ended},
};
use crate::{Executor, ids::RunId, runtime::topic};

/// Few, so that a slow reader holds little memory.
const SEGMENTS_AT_ONCE: i64 = 16;
/// The fields that tell progress, which is all that a runner sees of the events before the output.
const PROGRESS: [&str; 8] = ["seq", "time", "type", "node", "scope", "index", "count", "code"];

/// An event as a watcher sees it: its header, and what it may see of the payload.
fn show(record: Record<'_>, inside: bool) -> serde_json::Result<WatchRunResponse> {
    type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;
    let mut fields: Fields<'_> = serde_json::from_slice(record.header)?;
    let text = |key| fields.get(key).map_or("", |value| value.get());
    let (seq, kind): (u64, String) = (serde_json::from_str(text("seq"))?, serde_json::from_str(text("type"))?);
    fields.retain(|key, _| *key != "digest" && (inside || PROGRESS.contains(key)));
    if let Some(payload) = record.payload.filter(|_| inside || kind == "execution_completed") {
        fields.append(&mut serde_json::from_slice(payload.json)?);
    }
    Ok(WatchRunResponse { seq, r#type: kind, event_json: json::to_vec(&fields).into() })
}

impl Executor {
    pub(super) async fn watch(
        &self,
        caller: Caller,
        request: WatchRunRequest,
    ) -> Result<BoxStream<'static, Result<WatchRunResponse, Status>>, Problem> {
        let (executor, id) = (self.clone(), RunId::parse(&request.run_id)?);
        let mut commits = self.runtime.bus.listen(&topic(&id.text));
        let mut row = self.visible_row(&caller, &id).await?;
        let (inside, mut after) = (caller.holds(&INSIDERS), request.after_seq.min(i64::MAX.unsigned_abs()));
        let events = try_stream! {
            loop {
                // The row was read before the journal is, so if it says "ended", this reading holds the end.
                let segments = executor.runtime.journal.read(&id.text, after.cast_signed(), SEGMENTS_AT_ONCE).await.map_err(Problem::from)?;
                let more = segments.len() as i64 == SEGMENTS_AT_ONCE;
                for StoredSegment { headers, payloads, .. } in segments {
                    for record in (Segment { headers, payloads }).records() {
                        let event = show(record, inside).map_err(|error| Problem::internal(format!("{:?}", error.classify())))?;
                        if event.seq > after {
                            after = event.seq;
                            yield event;
                        }
                    }
                }
                if more {
                    continue;
                }
                if has_ended(&row) && row.state.rollback != "running" {
                    break;
                }
                let _ = tokio::time::timeout(5 * POLL, commits.hinted()).await;
                row = executor.row(&caller, &id).await?;
            }
        };
        Ok(events.boxed())
    }

    pub(super) async fn export(
        &self,
        caller: Caller,
        request: ExportEvidenceRequest,
    ) -> Result<BoxStream<'static, Result<ExportEvidenceResponse, Status>>, Problem> {
        caller.require(&INSIDERS, "export evidence")?;
        let (executor, id) = (self.clone(), RunId::parse(&request.run_id)?);
        let mut row = self.row(&caller, &id).await?;
        let chunks = try_stream! {
            let (mut chunk, mut chain) = (bundle::opening(&id.text), Chain::new(&id.text));
            loop {
                let segments = executor.runtime.journal.read(&id.text, chain.events.cast_signed(), SEGMENTS_AT_ONCE).await.map_err(Problem::from)?;
                if segments.is_empty() {
                    break;
                }
                for StoredSegment { last_seq, head, headers, payloads } in segments {
                    bundle::write_segment(&mut chunk, &Segment { headers, payloads });
                    // The stored head, not a recomputed one: a header that was changed in the store must fail to verify.
                    chain = Chain { events: last_seq.unsigned_abs(), head };
                    yield ExportEvidenceResponse { chunk: std::mem::take(&mut chunk).into() };
                }
                // Read between two readings of the journal that end alike, the status is that after the last event.
                row = executor.row(&caller, &id).await?;
            }
            let (events, head) = (chain.events, chain.head.to_string());
            let seal = SealRunRequest { tenant: row.tenant, run_id: row.id, events, head, status: row.state.status };
            let seal = executor.runtime.links.guardian().seal_run(seal).await.map_err(Problem::from)?.into_inner().seal_json;
            yield ExportEvidenceResponse { chunk: [&chunk[..], &seal, b"\n"].concat().into() };
        };
        Ok(chunks.boxed())
    }
}
