//! Creating and editing an endpoint. A form that is refused comes back with what was typed.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use maud::{Markup, html};
use uuid::Uuid;

use super::endpoint::path;
use super::page::Section;
use super::visit::{Fields, Notice, Shown, Visit, Visitor};
use super::widgets::{exactly, schedule};
use crate::http::store::{Endpoint, EndpointFields, EventType, Problem, Span, Store};

const FORMATS: [(&str, &str); 4] = [
    ("stream", "Stream"),
    ("standard", "Standard Webhooks"),
    ("fishmem", "FishMem"),
    ("firemoot", "Firemoot (deprecated)"),
];
/// Left blank, these go back to their defaults.
const CLEARABLE: [&str; 7] =
    ["name", "description", "timeout", "retry_schedule", "max_in_flight", "rate_limit", "internal"];

pub async fn blank(State(store): State<Store>, visit: Visitor) -> Shown {
    render(&store, &visit, None, &Fields::default(), None).await
}

pub async fn filled(State(store): State<Store>, visit: Visitor, Path(id): Path<Uuid>) -> Shown {
    let endpoint = store.endpoint(id).await?;
    render(&store, &visit, Some(&endpoint), &values_of(&endpoint), None).await
}

pub async fn create(State(store): State<Store>, visit: Visitor) -> Shown {
    let create = async {
        let fields = parse(&visit.fields)?;
        // In SQL, a name that exists means "update it". In a form for a new one, it is a mistake.
        if store.has_endpoint_named(&fields).await? {
            return Err(Problem::new(StatusCode::CONFLICT, "This project already has an endpoint of that name."));
        }
        store.create_endpoint(&fields).await
    };
    match create.await {
        Ok(created) => {
            visit.go(&path(created.id), created.secret.map_or(Notice::Done("Saved.".into()), Notice::Secret))
        }
        Err(problem) => render(&store, &visit, None, &visit.fields, Some(problem)).await,
    }
}

pub async fn update(State(store): State<Store>, visit: Visitor, Path(id): Path<Uuid>) -> Shown {
    let form = &visit.fields;
    let update = async {
        let fields = parse(form)?;
        let cleared = CLEARABLE.into_iter().filter(|name| form.get(name).is_none());
        let drops_headers = form.get("drop_headers").is_some() && fields.headers.is_none();
        let reset =
            cleared.chain(fields.events.is_none().then_some("events")).chain(drops_headers.then_some("headers"));
        store.update_endpoint(id, &fields, &Vec::from_iter(reset.map(String::from))).await
    };
    match update.await {
        Ok(_) => visit.go(&path(id), Notice::Done("Saved.".into())),
        Err(problem) => render(&store, &visit, Some(&store.endpoint(id).await?), form, Some(problem)).await,
    }
}

fn parse(form: &Fields) -> Result<EndpointFields, Problem> {
    let refuse = |detail: String| Problem::new(StatusCode::BAD_REQUEST, detail);
    let text = |name| form.get(name).map(String::from);
    let whole = |name, label| {
        form.get(name)
            .map(|text| text.parse().map_err(|_| refuse(format!("{label} must be a whole number, not {text:?}."))))
            .transpose()
    };
    let header = |line: &str| {
        let (name, value) =
            line.split_once(':').ok_or_else(|| refuse("Write each extra header as Name: value.".into()))?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    };
    let delays = |list: &str| {
        list.split(',')
            .filter(|_| !list.eq_ignore_ascii_case("none"))
            .map(|delay| Span::Interval(delay.into()))
            .collect()
    };

    let typed = form.all("other_events").flat_map(|list| list.split([',', ' '])).filter(|entry| !entry.is_empty());
    let events: Vec<String> = form.all("event").chain(typed).map(String::from).collect();
    Ok(EndpointFields {
        url: Some(text("url").unwrap_or_default()),
        secret: text("secret"),
        project: text("project"),
        format: text("format"),
        events: (!events.is_empty()).then_some(events),
        description: text("description"),
        headers: form
            .get("headers")
            .map(|lines| {
                lines.lines().filter(|line| !line.trim().is_empty()).map(header).collect::<Result<_, Problem>>()
            })
            .transpose()?,
        timeout: text("timeout").map(Span::Interval),
        retry_schedule: form.get("retry_schedule").map(delays),
        max_in_flight: whole("max_in_flight", "Requests at once")?,
        rate_limit: whole("rate_limit", "Requests a second")?,
        name: text("name"),
        internal: form.get("internal").map(|choice| choice == "true"),
        ..EndpointFields::default()
    })
}

fn values_of(endpoint: &Endpoint) -> Fields {
    let values = [
        ("url", Some(endpoint.url.clone())),
        ("name", endpoint.name.clone()),
        ("description", endpoint.description.clone()),
        ("format", Some(endpoint.format.clone())),
        ("timeout", Some(exactly(endpoint.timeout))),
        ("retry_schedule", endpoint.retry_schedule.as_deref().map(schedule)),
        ("max_in_flight", endpoint.max_in_flight.map(|most| most.to_string())),
        ("rate_limit", endpoint.rate_limit.map(|rate| rate.to_string())),
        ("internal", Some(endpoint.internal.to_string())),
    ];
    let events = endpoint.events.iter().flatten().map(|event| ("event", Some(event.clone())));
    Fields(values.into_iter().chain(events).filter_map(|(name, value)| Some((name.into(), value?))).collect())
}

fn picker(known: &[EventType], values: &Fields) -> Markup {
    let unknown = values.all("event").filter(|chosen| known.iter().all(|known| known.name != *chosen));
    html! {
        fieldset.card {
            legend { "Events" }
            p.muted { "With none chosen, it gets every type that is not opt-in, future ones too." }
            div.picker {
                @for kind in known {
                    label.choice {
                        input
                            type="checkbox"
                            name="event"
                            value=(kind.name)
                            checked[values.all("event").any(|chosen| chosen == kind.name)];
                        span {
                            code { (kind.name) }
                            @if kind.opt_in {
                                " "
                                span.badge { "opt-in" }
                            }
                            @if let Some(text) = &kind.description {
                                small { (text) }
                            }
                        }
                    }
                }
                @for chosen in unknown {
                    label.choice {
                        input type="checkbox" name="event" value=(chosen) checked;
                        code { (chosen) }
                    }
                }
            }
            label {
                "Other types or prefixes"
                input name="other_events" value=[values.get("other_events")] placeholder="invoice.paid, order.*";
            }
        }
    }
}

async fn render(
    store: &Store,
    visit: &Visit,
    existing: Option<&Endpoint>,
    values: &Fields,
    problem: Option<Problem>,
) -> Shown {
    let known = store.event_types().await?;
    let (title, action, back) = match existing {
        Some(endpoint) => ("Edit endpoint", path(endpoint.id) + "/edit", path(endpoint.id)),
        None => ("New endpoint", "/admin/endpoints/new".into(), "/admin/endpoints".into()),
    };
    let input = |label: &str, name: &str, example: &str| {
        html! {
            label {
                (label)
                input name=(name) value=[values.get(name)] placeholder=(example) autocomplete="off";
            }
        }
    };
    let select = |label: &str, name: &str, options: &[(&str, &str)]| {
        html! {
            label {
                (label)
                select name=(name) {
                    @for (value, text) in options {
                        option value=(value) selected[values.get(name) == Some(value)] { (text) }
                    }
                }
            }
        }
    };
    let header_names = existing.map(|endpoint| endpoint.header_names.join(", ")).filter(|names| !names.is_empty());

    let form = html! {
        fieldset.card.grid {
            legend { "Receiver" }
            label.wide {
                "URL"
                input
                    name="url"
                    value=[values.get("url")]
                    placeholder="https://example.com/webhooks"
                    inputmode="url"
                    required
                    autofocus;
            }
            (input("Name", "name", "optional"))
            (select("Format", "format", &FORMATS))
            @if existing.is_none() {
                (input("Project", "project", "default"))
                (input("Secret", "secret", "generated if blank"))
            }
            div.wide { (input("Description", "description", "optional")) }
        }
        (picker(&known, values))
        fieldset.card.grid {
            legend { "Sending" }
            (input("Timeout", "timeout", "5 s"))
            ({
                input(
                    "Retry after",
                    "retry_schedule",
                    "1 min, 5 min, 30 min, 2 h; or none",
                )
            })
            (input("Requests at once", "max_in_flight", "adapts to the receiver"))
            (input("Requests a second", "rate_limit", "no limit"))
            ({
                select(
                    "Private networks",
                    "internal",
                    &[
                        ("", "Allowed only in project default"),
                        ("true", "Allowed"),
                        ("false", "Refused"),
                    ],
                )
            })
            label.wide {
                "Extra headers, one on each line"
                textarea name="headers" rows="2" placeholder="Authorization: Bearer …" {
                    (values.get("headers").unwrap_or_default())
                }
            }
            @if let Some(names) = header_names {
                label.choice.wide {
                    input type="checkbox" name="drop_headers";
                    span {
                        "Remove its present headers: "
                        (names)
                        small { "Any that are typed above replace them all." }
                    }
                }
            }
        }
        div.actions {
            button.primary {
                @if existing.is_some() { "Save" } @else { "Create endpoint" }
            }
            a.button href=(back) { "Cancel" }
        }
    };
    let content = html! {
        div.narrow {
            h1 { (title) }
            @if let Some(problem) = &problem {
                p.notice.bad role="alert" { (problem.detail) }
            }
            (visit.form(&action, form))
        }
    };
    Ok((problem.map_or(StatusCode::OK, |problem| problem.status), visit.page(Section::Endpoints, title, content))
        .into_response())
}
