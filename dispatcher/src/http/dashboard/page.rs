//! What is around every page, and the forms that change something.

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::visit::{Notice, Visit};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Endpoints,
    Deliveries,
    DeadLetters,
    None,
}

const NAVIGATION: [(Section, &str, &str); 4] = [
    (Section::Overview, "/admin", "Overview"),
    (Section::Endpoints, "/admin/endpoints", "Endpoints"),
    (Section::Deliveries, "/admin/deliveries", "Deliveries"),
    (Section::DeadLetters, "/admin/dead-letters", "Dead letters"),
];

pub fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Firemoot" }
                link rel="stylesheet" href="/admin/style.css";
                link rel="icon" href="/admin/icon.svg";
            }
            body { (body) }
        }
    }
}

/// A change that asks first.
pub struct Confirmation<'a> {
    /// Unique on its page.
    pub id: &'a str,
    pub label: &'a str,
    pub action: &'a str,
    pub question: &'a str,
    pub is_destructive: bool,
}

impl Visit {
    pub fn page(&self, section: Section, title: &str, content: Markup) -> Response {
        let notice = self.session.notice.lock().expect("not poisoned").take();
        let body = html! {
            a.skip href="#content" { "Skip to the content" }
            header {
                a.brand href="/admin" {
                    img src="/admin/icon.svg" alt="";
                    "Firemoot"
                }
                nav aria-label="Sections" {
                    @for (place, path, name) in NAVIGATION {
                        a href=(path) aria-current=[(place == section).then_some("page")] { (name) }
                    }
                }
                ({
                    self.form(
                        "/admin/logout",
                        html! {
                            button.quiet { "Log out" }
                        },
                    )
                })
            }
            main #content {
                @match notice {
                    Some(Notice::Done(text)) => p.notice.good role="status" { (text) },
                    Some(Notice::Failed(text)) => p.notice.bad role="alert" { (text) },
                    Some(Notice::Secret(secret)) => div.notice.warn role="status" {
                        p {
                            strong { "Copy this signing secret now." }
                            " It is not shown again."
                        }
                        code #secret { (secret) }
                    },
                    None => {}
                }
                (content)
            }
        };
        document(title, body).into_response()
    }

    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name="csrf" value=(self.session.csrf);
                (content)
            }
        }
    }

    pub fn button(&self, action: &str, label: &str) -> Markup {
        self.form(
            action,
            html! {
                button { (label) }
            },
        )
    }

    pub fn confirm(&self, asked: Confirmation<'_>, details: Markup) -> Markup {
        let choices = html! {
            h2 { (asked.question) }
            (details)
            div.actions {
                button type="button" popovertarget=(asked.id) popovertargetaction="hide" autofocus { "Cancel" }
                button.primary.danger[asked.is_destructive] { (asked.label) }
            }
        };
        html! {
            button.danger[asked.is_destructive] type="button" popovertarget=(asked.id) { (asked.label) "…" }
            dialog #(asked.id) popover aria-label=(asked.question) { (self.form(asked.action, choices)) }
        }
    }
}
