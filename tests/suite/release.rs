//! What ships. These need Postgres 15 and 18 and take minutes, so `make test-release` runs them.

use std::path::Path;
use std::process::Command;

use firemoot_tests::*;

use crate::operations::{assert_in_working_order, fill, stored};

fn assert_delivers(postgres: &Path, dispatcher: &Path) {
    let (cluster, receiver) = (Cluster::initialised(postgres, ""), Receiver::ok());
    cluster.start();
    let db = cluster.database_with(Install::Extension);
    db.endpoint(&receiver, "");
    let variables = [("FIREMOOT_DATABASE_URL", db.url()), ("FIREMOOT_ALLOW_NETWORKS", "127.0.0.1".into())];
    let _dispatcher = Process::dispatcher(as_server_user(dispatcher).arg("dispatch").envs(variables));
    db.emit(1);
    assert!(receiver.wait_for(1)[0].is_signed_by(SECRET));
}

#[test]
#[ignore = "run by make test-release"]
fn the_packages_install_and_deliver_a_webhook() {
    let (root, bin) = postgres_copy();
    let packages = output_of(Command::new(checkout().join("scripts/package")).env("PG_CONFIG", provided("PG_CONFIG")));
    assert_eq!(packages.lines().count(), 2);
    // The system's list of packages is what their dependencies are checked against.
    let admin = root.path().join("var/lib/dpkg");
    std::fs::create_dir_all(&admin).unwrap();
    std::fs::copy("/var/lib/dpkg/status", admin.join("status")).unwrap();
    let mut dpkg = Command::new("dpkg");
    dpkg.args(["--force-not-root", "--force-script-chrootless", "--no-triggers", "--log=/dev/null", "--root"])
        .arg(root.path());
    output_of(dpkg.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg("--install").args(packages.lines()));

    // The licence and the maintainer's address are the owner's to give.
    let owners = "copyright-without-copyright-notice,malformed-contact,bogus-mail-host-in-debian-changelog";
    output_of(
        Command::new("lintian").args(["--fail-on=error,warning", "--suppress-tags", owners]).args(packages.lines()),
    );

    let unit = std::fs::read_to_string(root.path().join("usr/lib/systemd/system/firemoot.service")).unwrap();
    assert_mentions(&unit, &["ExecStart=/usr/bin/firemoot dispatch", "EnvironmentFile=/etc/firemoot/dispatch.env"]);
    assert_delivers(&bin, &root.path().join("usr/bin/firemoot"));
}

#[test]
#[ignore = "run by make test-release"]
fn cargo_install_from_git_delivers_a_webhook() {
    let (root, repository) = (scratch(), format!("file://{}", checkout().display()));
    let mut install = Command::new("cargo");
    install.args(["install", "--locked", "--git", &repository, "firemoot", "--root"]).arg(root.path());
    output_of(install.arg("--target-dir").arg(provided("TARGET").join("install")).current_dir("/"));
    assert_delivers(&provided("FIREMOOT_PG_BIN"), &root.path().join("bin/firemoot"));
}

#[test]
#[ignore = "run by make test-release"]
fn pg_upgrade_keeps_the_queue_and_the_wiring() {
    let (old_bin, new_bin, receiver) = (provided("FIREMOOT_PG_BIN"), provided("FIREMOOT_NEWER_PG_BIN"), Receiver::ok());
    let (old, new) = (Cluster::new(""), Cluster::initialised(&new_bin, ""));
    let db = old.database();
    fill(&db, &receiver);
    let before = stored(&db);
    // Postgres 15.20 gives every column this option, and an 18 from before that release refuses any table with it.
    db.run("update pg_attribute set attoptions = null where attoptions::text like '%pg_attver=%'");
    old.stop("INT");

    let mut upgrade = as_server_user(new_bin.join("pg_upgrade"));
    upgrade.current_dir(new.folder()).args(["--username=postgres", "--no-sync", "--old-bindir"]).arg(old_bin);
    output_of(upgrade.arg("--old-datadir").arg(old.data()).arg("--new-datadir").arg(new.data()));
    new.start();
    let db = Database::open(&new, &db.name);
    assert_eq!(stored(&db), before);
    assert_in_working_order(&db, &receiver);
}
