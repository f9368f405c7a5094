//! Example payment processors. They move no money, and a card's name says how they answer.

use axum::{Json, Router, http::StatusCode, routing::post};
use countersign_host::now;
use serde::Deserialize;
use serde_json::{Value, json};

pub const GOOD: &str = "example-good";
pub const PRIMARY_DOWN: &str = "example-primary-down";
pub const DECLINED: &str = "example-declined";
pub const STOLEN: &str = "example-stolen";

#[derive(Deserialize)]
struct Payment {
    card: String,
}

pub fn routes() -> Router {
    Router::new()
        .route("/fraud", post(score))
        .route("/primary", post(|payment| charge("example-primary", payment)))
        .route("/fallback", post(|payment| charge("example-fallback", payment)))
}

async fn score(Json(payment): Json<Payment>) -> Json<Value> {
    Json(json!({"score": if payment.card == STOLEN { 0.97 } else { 0.02 }}))
}

async fn charge(processor: &str, Json(payment): Json<Payment>) -> Result<Json<Value>, (StatusCode, &'static str)> {
    match (processor, payment.card.as_str()) {
        ("example-primary", PRIMARY_DOWN) => Err((StatusCode::SERVICE_UNAVAILABLE, "down for maintenance")),
        (_, DECLINED) => Err((StatusCode::PAYMENT_REQUIRED, "the card was declined")),
        _ => Ok(Json(json!({"processor": processor, "receipt": format!("example-{}", now().0)}))),
    }
}
