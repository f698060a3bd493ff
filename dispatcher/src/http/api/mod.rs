//! The management API. Its OpenAPI document is made from the routes.

mod auth;
mod routes;

use std::sync::Arc;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::Serialize;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa::{OpenApi as _, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use super::store::{Problem, Store};

const PROBLEM_JSON: &str = "application/problem+json";

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Firemoot management API",
        description = "Registers endpoints, and lists and replays their deliveries."
    ),
    components(schemas(ProblemBody))
)]
struct Document;

/// RFC 9457
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
struct ProblemBody {
    #[serde(rename = "type")]
    kind: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
}

pub fn router(store: Store, secret: &str, key_id: HeaderValue) -> Router {
    let (router, mut document) = routes::add_to(OpenApiRouter::with_openapi(Document::openapi())).split_for_parts();
    describe_signing_and_errors(&mut document);
    router
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route; /v1/openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(middleware::from_fn_with_state(Arc::new(auth::Credentials::new(secret, key_id)), auth::verify))
        .route("/v1/openapi.json", get(Json(document)))
        .with_state(store)
}

fn describe_signing_and_errors(document: &mut OpenApi) {
    document.info.license = None;
    let mut required = SecurityRequirement::default();
    for (name, meaning) in auth::HEADERS {
        let scheme = SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::with_description(name, meaning)));
        document.components.get_or_insert_default().add_security_scheme(name, scheme);
        required = required.add(name, [""; 0]);
    }
    document.security = Some(vec![required]);

    let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let meaning = "400 bad input, 401 a bad signature, 404 not found, 409 a conflict, 413 too large, 503 no database";
    let problem = ResponseBuilder::new().description(meaning).content(PROBLEM_JSON, content).build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let title = self.status.canonical_reason().unwrap_or_default();
        let body = ProblemBody { kind: "about:blank", title, status: self.status.as_u16(), detail: self.detail };
        (self.status, [(header::CONTENT_TYPE, PROBLEM_JSON)], Json(body)).into_response()
    }
}
