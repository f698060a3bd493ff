//! `sql/examples/fishmem.sql`.

use firemoot_tests::*;
use serde_json::json;

#[test]
fn the_example_sends_fishmems_webhooks_to_each_project() {
    let (db, receiver) = (Database::create(), Receiver::ok());
    db.run(&crate::chat::example("fishmem"));
    db.endpoint(&receiver, "format => 'fishmem', project => 'acme', internal => true");
    db.sink("format => 'fishmem', project => 'acme', events => '{document_extract_queued}'");
    db.sink("format => 'fishmem', project => 'other'");
    let _dispatcher = db.dispatcher();

    let add = "select fishmem.add_memory('acme', 'ann', 'likes tea', 'key-1')::text";
    let memory = db.text(add);
    assert_eq!(db.text(add), memory);
    db.run("update fishmem.memories set embedding = '{1}'; update fishmem.memories set memory = 'likes coffee'; delete from fishmem.memories");
    for _ in 0..2 {
        db.run("select fishmem.ingest_document(fishmem.upload_document('acme', 'ann', 'notes.md'), repeat('x', 2500))");
    }
    let document = db.rows("select * from fishmem.documents")[0].take();
    db.run("delete from fishmem.documents");

    db.wait_for_status("delivered", 6);
    let mut requests = receiver.requests();
    requests.sort_by(|left, right| left.id().cmp(right.id()));
    assert!(requests.iter().all(|request| request.is_signed_by(SECRET) && request.json()["project_id"] == "acme"));
    let types: Vec<&str> = requests.iter().map(|request| request.header("x-fishmem-event")).collect();
    assert_eq!(
        types,
        ["memory_add", "memory_update", "memory_delete", "document_ingest", "document_ingest", "document_delete"]
    );
    assert_eq!(requests[0].json()["data"], json!({"memory_id": memory, "memory": "likes tea", "user_id": "ann"}));
    assert_eq!(requests[3].json()["data"]["created"], true);
    assert_eq!(
        requests[4].json()["data"],
        json!({
            "document_id": document["id"], "source_asset_id": document["source_asset_id"], "artifact_id": document["artifact_id"],
            "operation_id": document["operation_id"], "source_key": "notes.md", "content_hash": document["content_hash"],
            "chunks": 3, "created": false, "user_id": "ann",
        })
    );
    assert_eq!(
        db.all::<String>("select event_type from firemoot.deliveries where status = 'pending'"),
        ["document_extract_queued"; 2]
    );
}
