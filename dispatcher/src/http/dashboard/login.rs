//! The password, and the sessions that it opens.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Form;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use maud::{Markup, html};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::page;
use super::visit::Notice;

const COOKIE: &str = "firemoot_session";
const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
const PENALTY: Duration = Duration::from_secs(1);

pub struct Session {
    pub csrf: String,
    /// Shown on the next page, once.
    pub notice: Mutex<Option<Notice>>,
    expires_at: Instant,
}

pub struct Gate {
    password: [u8; 32],
    /// By the digest of their cookie, so that a look-up's time tells nothing.
    sessions: Mutex<HashMap<[u8; 32], Arc<Session>>>,
    /// When the next guess may be checked. Guesses take turns, so sending many at once gains nothing.
    next_guess: tokio::sync::Mutex<Instant>,
}

fn digest(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}

fn token() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Gate {
    pub fn new(password: &str) -> Self {
        Gate { password: digest(password), sessions: Mutex::default(), next_guess: Instant::now().into() }
    }

    pub fn session(&self, cookies: &CookieJar) -> Option<Arc<Session>> {
        let mut sessions = self.sessions.lock().expect("not poisoned");
        sessions.retain(|_, session| session.expires_at > Instant::now());
        sessions.get(&digest(cookies.get(COOKIE)?.value())).cloned()
    }

    async fn accepts(&self, password: &str) -> bool {
        let mut next_guess = self.next_guess.lock().await;
        tokio::time::sleep_until((*next_guess).into()).await;
        let is_right = bool::from(digest(password).ct_eq(&self.password));
        // Recorded before the wait, which a client could end by hanging up.
        if !is_right {
            *next_guess = Instant::now() + PENALTY;
            tokio::time::sleep(PENALTY).await;
        }
        is_right
    }
}

fn form(error: Option<&str>) -> Markup {
    page::document(
        "Log in",
        html! {
            main.login {
                form.card method="post" action="/admin/login" {
                    h1.brand {
                        img src="/admin/icon.svg" alt="";
                        "Firemoot"
                    }
                    @if let Some(error) = error {
                        p.notice.bad role="alert" { (error) }
                    }
                    label {
                        "Password"
                        input type="password" name="password" autocomplete="current-password" autofocus required;
                    }
                    button.primary { "Log in" }
                }
            }
        },
    )
}

pub async fn show() -> Markup {
    form(None)
}

#[derive(Deserialize)]
pub struct Guess {
    password: String,
}

pub async fn log_in(
    State(gate): State<Arc<Gate>>,
    headers: HeaderMap,
    cookies: CookieJar,
    Form(guess): Form<Guess>,
) -> Response {
    if !gate.accepts(&guess.password).await {
        tracing::warn!("a dashboard login failed");
        return (StatusCode::UNAUTHORIZED, form(Some("That is not the password."))).into_response();
    }
    let (key, session) =
        (token(), Session { csrf: token(), notice: Mutex::default(), expires_at: Instant::now() + SESSION_LIFE });
    gate.sessions.lock().expect("not poisoned").insert(digest(&key), Arc::new(session));
    let cookie = Cookie::build((COOKIE, key))
        .path("/admin")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https"))
        .max_age(SESSION_LIFE.try_into().expect("a short time"));
    (cookies.add(cookie), Redirect::to("/admin")).into_response()
}

pub async fn log_out(State(gate): State<Arc<Gate>>, cookies: CookieJar) -> impl IntoResponse {
    if let Some(cookie) = cookies.get(COOKIE) {
        gate.sessions.lock().expect("not poisoned").remove(&digest(cookie.value()));
    }
    (cookies.remove(Cookie::build(COOKIE).path("/admin")), Redirect::to("/admin/login"))
}
