//! Health, backlog and activity.

use axum::extract::State;
use maud::html;

use super::chart;
use super::page::Section;
use super::visit::{Shown, Visitor};
use super::widgets::{about, figure, number};
use crate::http::store::Store;

/// Each range's name, the minutes of one bar, and the number of bars.
const RANGES: [(&str, i32, i32); 2] = [("3 h", 5, 36), ("24 h", 30, 48)];

pub async fn show(State(store): State<Store>, visit: Visitor) -> Shown {
    let (query, project) = (&visit.fields, visit.fields.get("project"));
    let (range, minutes, bars) =
        RANGES.into_iter().find(|(name, ..)| query.get("range") == Some(name)).unwrap_or(RANGES[0]);
    let (checks, backlog, buckets, is_paused) =
        tokio::try_join!(store.health(), store.backlog(), store.activity(project, minutes, bars), store.is_paused())?;
    let projects = store.busiest_projects(buckets[0].start).await?;
    let (delivered, failed) = buckets
        .iter()
        .fold((0, 0), |(delivered, failed), bucket| (delivered + bucket.delivered, failed + bucket.failed));

    Ok(visit.page(Section::Overview, "Overview", html! {
        h1 { "Overview" }
        @if is_paused {
            p.notice.warn {
                "All sending is paused. Resume it with "
                code { "select firemoot.configure('paused', 'false')" }
                "."
            }
        }
        div.figures {
            ({
                figure(
                    "Waiting",
                    html! {
                        a href = "/admin/deliveries?status=pending" { (number(backlog
                        .pending)) }
                    },
                )
            })
            ({
                figure(
                    "In flight",
                    html! {
                        a href = "/admin/deliveries?status=processing" { (number(backlog
                        .processing)) }
                    },
                )
            })
            ({
                figure(
                    "Longest overdue",
                    html! {
                        (backlog.oldest_due_age.map_or("none".into(), about))
                    },
                )
            })
            ({
                figure(
                    "Dead letters",
                    html! {
                        a.bad[backlog.dead > 0] href = "/admin/dead-letters" {
                        (number(backlog.dead)) }
                    },
                )
            })
        }
        section.card {
            div.heading {
                h2 {
                    "Attempts in "
                    @match project {
                        Some(project) => { "project " (project) }
                        None => "all projects",
                    }
                }
                div.actions {
                    @if project.is_some() {
                        a href=(query.link("project", None)) { "Show all projects" }
                    }
                    nav.tabs aria-label="Time range" {
                        @for (name, ..) in RANGES {
                            a href=(query.link("range", Some(name))) aria-current=[(name == range).then_some("true")] {
                                (name)
                            }
                        }
                    }
                }
            }
            p.legend {
                span.key.good { (number(delivered)) " delivered" }
                span.key.bad { (number(failed)) " failed" }
                span.muted { "Times are UTC" }
            }
            (chart::bars(&buckets))
        }
        div.columns {
            section.card {
                h2 { "Health" }
                @for check in checks.iter().filter(|check| !check.ok) {
                    div.notice.bad {
                        strong { "Failing: " (check.check) }
                        p { (check.detail) }
                    }
                }
                ul.checks aria-label="Checks that pass" {
                    @for check in checks.iter().filter(|check| check.ok) {
                        li.badge.good title=(check.detail) { "✓ " (check.check) }
                    }
                }
            }
            section.card {
                div.heading {
                    h2 { "Projects" }
                    form {
                        input type="hidden" name="range" value=(range);
                        input type="search" name="project" placeholder="Chart a project" aria-label="Chart a project";
                    }
                }
                @if projects.is_empty() {
                    p.muted {
                        "Nothing was sent in the last "
                        (range)
                        ". "
                        a href="/admin/endpoints" { "Add an endpoint" }
                        ", then emit an event:"
                    }
                    pre { "select firemoot.emit('order.paid', '{\"id\": 1}');" }
                } @else {
                    table {
                        thead {
                            tr {
                                th { "Project" }
                                th.number { "Delivered" }
                                th.number { "Failed" }
                            }
                        }
                        tbody {
                            @for row in &projects {
                                tr {
                                    td {
                                        a href=(query.link("project", Some(&row.project))) { (row.project) }
                                    }
                                    td.number { (number(row.delivered)) }
                                    td.number.bad[row.failed > 0] { (number(row.failed)) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }))
}
