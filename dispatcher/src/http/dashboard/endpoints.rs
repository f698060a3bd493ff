//! The list of endpoints.

use axum::extract::State;
use maud::html;

use super::page::Section;
use super::visit::{Shown, Visitor};
use super::widgets::{PAGE, empty, number, pager, state, title_of, when};
use crate::http::store::{EndpointPage, Store};

pub async fn list(State(store): State<Store>, visit: Visitor) -> Shown {
    let (query, search, after) = (&visit.fields, visit.fields.get("search"), visit.fields.id("after")?);
    let mut endpoints = store
        .endpoints(EndpointPage { search, after, limit: Some(PAGE as i64 + 1), ..EndpointPage::default() })
        .await?;
    let next = (endpoints.len() > PAGE).then(|| query.link("after", Some(&endpoints[PAGE - 1].id.to_string())));
    endpoints.truncate(PAGE);
    let stats = store.endpoint_stats(&Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.id))).await?;
    let rows = endpoints
        .iter()
        .filter_map(|endpoint| Some((endpoint, stats.iter().find(|stats| stats.endpoint_id == endpoint.id)?)));

    Ok(visit.page(
        Section::Endpoints,
        "Endpoints",
        html! {
            div.heading {
                h1 { "Endpoints" }
                div.actions {
                    form role="search" {
                        input
                            type="search"
                            name="search"
                            value=[search]
                            placeholder="Name, URL or project"
                            aria-label="Search endpoints";
                    }
                    a.button.primary href="/admin/endpoints/new" { "New endpoint" }
                }
            }
            @if !endpoints.is_empty() {
                table.card.list {
                    thead {
                        tr {
                            th { "Endpoint" }
                            th { "Project" }
                            th { "State" }
                            th.number { "Backlog" }
                            th.number { "Dead" }
                            th { "Last success" }
                        }
                    }
                    tbody {
                        @for (endpoint, stats) in rows {
                            tr {
                                td.lead {
                                    a href={ "/admin/endpoints/" (endpoint.id) } { (title_of(endpoint)) }
                                    @if endpoint.name.is_some() {
                                        small { (endpoint.url) }
                                    }
                                }
                                td data-label="Project" { (endpoint.project) }
                                td data-label="State" { (state(endpoint)) }
                                td.number data-label="Backlog" { (number(stats.pending)) }
                                td.number.bad[stats.dead > 0] data-label="Dead" { (number(stats.dead)) }
                                td data-label="Last success" {
                                    ({
                                        stats
                                            .last_success_at
                                            .map_or(
                                                html! {
                                                    span.muted { "never" }
                                                },
                                                when,
                                            )
                                    })
                                }
                            }
                        }
                    }
                }
            } @else if search.is_some() || after.is_some() {
                ({
                    empty(
                        "No endpoint matches",
                        html! {
                            p { a href = "/admin/endpoints" { "Show them all" } }
                        },
                    )
                })
            } @else {
                ({
                    empty(
                        "No endpoints yet",
                        html! {
                            p {
                            "An endpoint is a URL that gets signed events. Until there is one, events are not stored."
                            } a.button.primary href = "/admin/endpoints/new" {
                            "Add the first" }
                        },
                    )
                })
            }
            (pager(after.map(|_| query.link("after", None)), next))
        },
    ))
}
