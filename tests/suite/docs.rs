//! The manual's examples run, and give what it shows. No dispatcher sends to their made-up URLs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;

use firemoot_tests::*;
use serde_json::Value;

fn read(page: &str) -> String {
    std::fs::read_to_string(checkout().join(page)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = std::fs::read_dir(checkout().join("docs")).unwrap().map(|file| file.unwrap().path());
    docs.filter(|file| file.extension().is_some_and(|kind| kind == "md"))
        .chain([checkout().join("README.md")])
        .collect()
}

/// Each code block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// Any time fits a time, and any object a `"<name>"`, under which it is noted.
fn fits(example: &Value, real: &Value, objects: &mut HashMap<String, Vec<Value>>) -> bool {
    let is_time = |text: &str| chrono::DateTime::parse_from_rfc3339(text).is_ok();
    match (example, real) {
        (Value::String(name), Value::Object(_)) if name.starts_with('<') => {
            objects.entry(name.clone()).or_default().push(real.clone());
            true
        }
        (Value::String(example), Value::String(real)) if is_time(example) => {
            is_time(real) && example.len() == real.len()
        }
        (Value::Array(example), Value::Array(real)) => {
            example.len() == real.len() && example.iter().zip(real).all(|(example, real)| fits(example, real, objects))
        }
        (Value::Object(example), Value::Object(real)) => {
            example.len() == real.len()
                && example.iter().all(|(key, example)| real.get(key).is_some_and(|real| fits(example, real, objects)))
        }
        _ => example == real,
    }
}

#[test]
fn each_pages_sql_runs_and_gives_the_json_that_it_shows() {
    let mut compared = 0;
    // `make test-citus` runs that one.
    for page in pages().into_iter().filter(|page| !page.ends_with("citus.md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let db = match (text.contains("\ncreate extension"), text.contains("_chat")) {
            (true, _) => Cluster::shared().bare_database(""),
            (_, true) => Database::with_extension(),
            _ => Database::create(),
        };
        let (mut script, mut objects) = (String::new(), HashMap::new());
        for (language, block) in blocks(&text) {
            if language == "sql" {
                db.psql(&format!("{script}{block}"));
                script.extend(block.split_inclusive('\n').filter(|line| line.starts_with("set ")));
            } else if language == "json" {
                let example: Value = serde_json::from_str(block).unwrap();
                let is_body = example["type"].as_str().is_some_and(|kind| kind.contains('.'));
                let real: Vec<Value> = if is_body { db.take() } else { objects.values().flatten().cloned().collect() };
                assert!(
                    real.iter().any(|real| fits(&example, real, &mut objects)),
                    "{}: {block} is none of {real:?}",
                    page.display()
                );
                compared += 1;
            }
        }
    }
    assert!(compared >= 18);
}

#[test]
fn the_signed_curl_example_works() {
    let db = Database::create();
    let secret = ("FIREMOOT_API_SECRET", "a secret");
    let mut dispatcher = Process::dispatcher(db.dispatch().args(["--api-listen", "0"]).envs([secret]));
    let origin = dispatcher.address_of("the API is at").replace("/v1", "");
    let script = blocks(&read("docs/api.md")).next().unwrap().1.replace("http://127.0.0.1:6668", &origin);
    let printed = output_of(Command::new("bash").args(["-e", "-c", &script]).envs([secret, ("no_proxy", "*")]));
    assert_mentions(&printed, &["\"secret\":\"whsec_", "\"events\":[\"order.*\"]"]);
}

#[test]
fn links_test_names_and_variables_exist() {
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.starts_with("http"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                std::fs::read(if file.is_empty() { page.clone() } else { page.with_file_name(file) }).expect(link);
            let slug =
                |line: &str| line.trim_start_matches(['#', ' ']).to_lowercase().replace('`', "").replace(' ', "-");
            assert!(
                anchor.is_empty()
                    || String::from_utf8_lossy(&target)
                        .lines()
                        .any(|line| line.starts_with('#') && slug(line) == anchor),
                "{link}"
            );
        }
    }

    let tests = output_of(Command::new(std::env::current_exe().unwrap()).arg("--list"));
    let guarantees = read("docs/guarantees.md");
    for name in guarantees.split('`').skip(1).step_by(2).filter(|name| name.matches('_').count() > 3) {
        assert_mentions(&tests, &[&format!("::{name}:")]);
    }

    let (help, page) = (output_of(&mut firemoot(&["dispatch", "--help"])), read("docs/dispatcher.md"));
    for variable in help
        .split(|letter: char| !letter.is_ascii_uppercase() && letter != '_')
        .filter(|word| word.starts_with("FIREMOOT_"))
    {
        assert_mentions(&page, &[variable]);
    }
}

#[test]
fn the_database_of_the_compose_file_sends_a_webhook_that_its_receiver_verifies() {
    let compose = read("compose.yaml");
    let value = |key: &str| compose.split_once(key).unwrap().1.lines().next().unwrap().trim();
    let mut receiver = Process::start(
        firemoot(&["listen", "--port=0"]).env("FIREMOOT_LISTEN_SECRET", value("FIREMOOT_LISTEN_SECRET:")),
    );
    let cluster = Cluster::new("");
    let db = cluster.bare_database("");
    db.psql(
        &read("packaging/first-webhook.sql").replace("http://127.0.0.1:9000", &receiver.address_of("listening on")),
    );
    let _dispatcher = Process::dispatcher(&mut db.dispatch_through("firemoot", cluster.port));
    receiver.wait_for_log("verified");
}
