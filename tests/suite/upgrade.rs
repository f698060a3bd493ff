//! An older version with data in it updates to what a fresh install gives.

use std::path::{Path, PathBuf};
use std::process::Command;

use firemoot_tests::*;

use crate::operations::{assert_in_working_order, fill, stored};

/// Each released version's commit. A release adds its own, and the next adds `extension/sql/firemoot--OLD--NEW.sql`.
const RELEASED: &[&str] = &[];

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Every object of the extension, with its definition, rights and comment.
const DEFINITIONS: &str = "
    select concat_ws(' ', pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::text),
      (select concat(pg_get_functiondef(oid), array(select unnest(proacl::text[]) order by 1))
       from pg_proc where (tableoid, oid) = (classid, objid)),
      (select concat(pg_get_viewdef(c.oid), reloptions, array(select unnest(relacl::text[]) order by 1), c.oid = any (extconfig),
                array(select (attname, atttypid::regtype, attnotnull, attstorage, attcompression)::text
                      from pg_attribute where attrelid = c.oid and attnum > 0 order by attnum),
                array(select pg_get_indexdef(indexrelid) from pg_index where indrelid = c.oid order by 1),
                array(select pg_get_triggerdef(oid) from pg_trigger where tgrelid = c.oid order by 1))
       from pg_class c where (c.tableoid, c.oid) = (classid, objid)))
    from pg_depend join pg_extension e on e.oid = refobjid
    where extname = 'firemoot' and deptype = 'e' order by 1";

/// Fills a database under `old`, updates it under `new`, and returns what differs from a fresh install.
fn differences_after_update(old: &Path, new: &Path) -> Vec<String> {
    let (mut cluster, receiver) = (Cluster::initialised(old, ""), Receiver::ok());
    cluster.start();
    let (name, before) = {
        let db = cluster.database();
        fill(&db, &receiver);
        (db.name.clone(), stored(&db))
    };
    cluster.stop("INT");
    cluster.use_binaries(new);
    cluster.start();

    let db = Database::open(&cluster, &name);
    db.run("alter extension firemoot update");
    assert_eq!(db.text("select extversion from pg_extension where extname = 'firemoot'"), VERSION);
    // A later version's views may have more columns.
    assert!(db.holds(&format!("$j${}$j$::jsonb @> $j${before}$j$::jsonb", stored(&db))));
    assert_in_working_order(&db, &receiver);

    let (updated, fresh): (Vec<String>, Vec<String>) = (db.all(DEFINITIONS), cluster.database().all(DEFINITIONS));
    updated
        .iter()
        .chain(&fresh)
        .filter(|object| !(updated.contains(object) && fresh.contains(object)))
        .cloned()
        .collect()
}

/// Copies this build's files into that copy of Postgres, and returns the folder of its scripts.
fn install_current(root: &Path) -> PathBuf {
    let original = provided("FIREMOOT_SCRATCH").join("postgres");
    let files = output_of(Command::new("find").current_dir(&original).args([".", "-type", "f", "-name", "firemoot*"]));
    files.lines().for_each(|file| _ = std::fs::copy(original.join(file), root.join(file)).unwrap());
    root.join(files.lines().find(|file| file.ends_with(".control")).unwrap()).parent().unwrap().into()
}

#[test]
fn each_older_version_updates_to_a_fresh_install() {
    for commit in RELEASED {
        let (root, old) = postgres_copy();
        output_of(Command::new(checkout().join("scripts/install-commit")).arg(commit).arg(root.path()));
        assert_eq!(differences_after_update(&old, &provided("FIREMOOT_PG_BIN")), [""; 0], "from {commit}");
    }

    // A made-up older version, which shows that the comparison tells a whole update script from one that is not.
    let ((old_root, old), (new_root, new)) = (postgres_copy(), postgres_copy());
    let (old_scripts, new_scripts) = (install_current(old_root.path()), install_current(new_root.path()));
    let read = |file: &str| std::fs::read_to_string(old_scripts.join(file)).unwrap();
    let older = read(&format!("firemoot--{VERSION}.sql")) + "drop index firemoot_private.dead_endpoint_id_id_idx;";
    std::fs::write(old_scripts.join("firemoot--0.0.0.sql"), older).unwrap();
    std::fs::write(old_scripts.join("firemoot.control"), read("firemoot.control").replace(VERSION, "0.0.0")).unwrap();

    let update = new_scripts.join(format!("firemoot--0.0.0--{VERSION}.sql"));
    std::fs::write(&update, "").unwrap();
    assert_mentions(&differences_after_update(&old, &new).concat(), &["dead_endpoint_id_id_idx"]);
    std::fs::write(&update, "create index on firemoot_private.dead (endpoint_id, id);").unwrap();
    assert_eq!(differences_after_update(&old, &new), [""; 0]);
}
