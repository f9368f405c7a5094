//! Streams a run's events, to a key or to the bearer of a ticket.

use std::convert::Infallible;

use axum::{
    Json,
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use countersign_data::Span;
use countersign_host::{Problem, now};
use countersign_proto as proto;
use countersign_store::gateway as store;
use futures::{StreamExt, stream};
use http::{HeaderMap, StatusCode};

use super::{App, Headers, NO_STORE, State, runs};
use crate::{
    error::Result,
    extract::{Auth, LAST_EVENT_ID, Path, Query},
    keyring,
    wire::{EventsQuery, Ticket, Time},
};

const TICKET_LIFE: Span = Span::seconds(60);
/// The most events sent on one look at whether the key is still in use.
const BATCH: usize = 64;

/// Makes a short-lived ticket to one run's events, for a client that cannot send a header.
#[utoipa::path(post, path = "/v1/runs/{id}/tickets", responses((status = 201, description = "The ticket.", body = Ticket)))]
pub async fn create_ticket(
    auth: Auth,
    app: State,
    Path(id): Path<String>,
) -> Result<(StatusCode, Headers, Json<Ticket>)> {
    runs::read(&app, &auth, &id, 0).await?;
    let (ticket, expires_at) = (keyring::secret("cst"), now() + TICKET_LIFE);
    let row =
        store::Ticket { digest: keyring::digest(&ticket), run_id: id, token_digest: auth.0.token_digest, expires_at };
    app.tickets.add(&row, now()).await?;
    Ok((StatusCode::CREATED, NO_STORE, Json(Ticket { ticket, expires_at: Time(expires_at) })))
}

async fn redeem(app: &App, ticket: &str, run_id: &str) -> Result<Auth> {
    let refused = || Problem::unauthenticated("the ticket has expired, or does not open this run; ask for a new one");
    let holder = app.tickets.holder(keyring::digest(ticket), run_id, now()).await?.ok_or_else(refused)?;
    Ok(Auth(app.keyring.find(holder).await?.ok_or_else(refused)?))
}

/// Streams a run's events, from the first or from after the last one seen.
#[utoipa::path(
    get, path = "/v1/runs/{id}/events", security(("bearer" = []), ("ticket" = [])),
    params(EventsQuery, ("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "The last event already seen.")),
    responses(
        (status = 200, description = "Server-sent events.", body = String, content_type = "text/event-stream"),
        (status = 204, description = "The run has ended, and no event is left."),
    ),
)]
pub async fn watch_run(
    app: State,
    headers: HeaderMap,
    Path(id): Path<String>,
    Query(query): Query<EventsQuery>,
) -> Result<Response> {
    let auth = match &query.ticket {
        Some(ticket) => redeem(&app, ticket, &id).await?,
        None => Auth::bearer(&headers, &app).await?,
    };
    // A browser reconnects to the same URL, so the header is newer than the query.
    let after_seq = last_event_id(&headers)?.or(query.after).unwrap_or_default();
    let ended = after_seq > 0 && {
        let run = runs::read(&app, &auth, &id, 0).await?;
        run.status.has_ended() && run.rollback.as_deref() != Some("running")
    };
    let request = proto::WatchRunRequest { caller: auth.caller(), run_id: id, after_seq };
    let mut events = app.links.executor().watch_run(request).await?.into_inner();
    let first = if ended { events.message().await? } else { None };
    if ended && first.is_none() {
        // `EventSource` reconnects after every stream that closes, until it is told this.
        return Ok((StatusCode::NO_CONTENT, NO_STORE).into_response());
    }

    let shutdown = app.shutdown.clone().cancelled_owned();
    let mut batches = stream::iter(first.map(Ok)).chain(events).ready_chunks(BATCH);
    // On a failure the stream just closes. The client reconnects, and then gets the rest or a problem document.
    let events = async_stream::stream! {
        while let Some(batch) = batches.next().await {
            let Ok(Some(_)) = app.keyring.find(auth.0.token_digest).await else { return };
            for event in batch {
                let Ok(event) = event else { return };
                let head = Event::default().id(event.seq.to_string()).event(event.r#type);
                yield Ok::<_, Infallible>(head.data(String::from_utf8_lossy(&event.event_json)));
            }
        }
    };
    let events = Sse::new(events.take_until(shutdown)).keep_alive(KeepAlive::default());
    // nginx would otherwise hold events back until its buffer fills.
    Ok((NO_STORE, [("x-accel-buffering", "no")], events).into_response())
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, Problem> {
    let Some(id) = headers.get(LAST_EVENT_ID).filter(|id| !id.is_empty()) else { return Ok(None) };
    let seq = id.to_str().ok().and_then(|id| id.parse().ok());
    seq.map(Some)
        .ok_or_else(|| Problem::invalid("invalid_header", "Last-Event-ID must be an event's id: a whole number"))
}
