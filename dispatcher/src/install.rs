//! `firemoot install` and `firemoot uninstall`: Firemoot as plain SQL, for a Postgres that cannot load the extension.

use std::io::Write;

use anyhow::{Context, anyhow, bail};

use crate::cli::{InstallOptions, UninstallOptions};
use crate::database::{Connection, Database, describe};

const SCRIPT: &str = include_str!(concat!(env!("OUT_DIR"), "/install.sql"));
const VERSION: &str = env!("CARGO_PKG_VERSION");

const FIND: &str = "select exists (select from pg_extension where extname = 'firemoot'),
    exists (select from pg_namespace where nspname = 'firemoot_watch'), to_regrole('firemoot_admin') is not null";

/// What an uninstall would take with it, in words.
const LOSSES: &str = "select concat(
    format('its endpoints (%s), watches (%s), waiting deliveries (%s) and dead letters (%s)',
           (select count(*) from firemoot.endpoints), (select count(*) from firemoot.watches), pending + processing, dead),
    (select ', and your own ' || string_agg(distinct replace(pg_describe_object(classid, objid, 0), 'rule _RETURN on ', ''), ', ')
     from pg_depend, pg_identify_object(refclassid, refobjid, 0) used, pg_identify_object_as_address(classid, objid, 0) own
     where used.schema = 'firemoot' and own.object_names[1] not like 'firemoot%' and deptype = 'n'))
    from firemoot.backlog";

/// Dispatchers and writers take the same locks in other orders. So it gives way before a deadlock is found, and tries again.
const REMOVAL: &str = "do $$ begin
    set local lock_timeout = '300ms';
    loop
      begin
        perform firemoot_private.drop_triggers(array(select trigger_id from firemoot_private.row_trigger));
        drop schema firemoot, firemoot_private, firemoot_watch cascade;
        return;
      exception when lock_not_available or deadlock_detected then
        if clock_timestamp() > now() + interval '45 s' then
          raise 'other transactions kept using Firemoot or a watched table for 45 s, so nothing was removed'
            using hint = 'Unwatch the busiest tables one at a time, and then try again.';
        end if;
        perform pg_sleep(0.2 + random() / 2);
      end;
    end loop; end $$";

async fn connect(database: &Database) -> anyhow::Result<(Connection, String)> {
    let address = database.address().to_owned();
    let connection =
        database.connect().await.map_err(|error| anyhow!("cannot connect to {address}: {}", describe(&error)))?;
    Ok((connection.with_default_role(), address))
}

pub async fn install(options: InstallOptions) -> anyhow::Result<()> {
    if options.print {
        return Ok(std::io::stdout().write_all(SCRIPT.as_bytes())?);
    }
    for database in Database::all(&options.database.urls()?)? {
        install_in(&database).await?;
    }
    Ok(())
}

async fn install_in(database: &Database) -> anyhow::Result<()> {
    let (mut connection, address) = connect(database).await?;
    connection
        .query(SCRIPT, &[])
        .await
        .map_err(|error| anyhow!("cannot install at {address}: {}", describe(&error)))?;
    println!("Firemoot {VERSION} is installed at {address}. Next, run `firemoot dispatch`.");
    if !connection.query(FIND, &[]).await?[0].get::<_, bool>(2) {
        println!("This role may not create roles, so only it and its members can use Firemoot.");
    }
    Ok(())
}

pub async fn uninstall(options: UninstallOptions) -> anyhow::Result<()> {
    let [database] = &Database::all(&options.database.urls()?)?[..] else {
        bail!("uninstall takes one database at a time")
    };
    let (mut connection, address) = connect(database).await?;
    let failed = |error| anyhow!("cannot uninstall at {address}: {}", describe(&error));
    let found = connection.query(FIND, &[]).await?.remove(0);
    if found.get(0) {
        bail!("{address} has the firemoot extension. Run DROP EXTENSION firemoot CASCADE there.");
    } else if !found.get::<_, bool>(1) {
        println!("Firemoot is not installed at {address}.");
        return Ok(());
    }

    let losses: String = connection.query(LOSSES, &[]).await.map_err(failed)?[0].get(0);
    if !options.yes {
        print!("This removes Firemoot from {address}, with {losses}.\nType yes to go on: ");
        std::io::stdout().flush()?;
        let answer = std::io::stdin().lines().next().transpose().context("cannot read the answer")?;
        if !answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())) {
            bail!("nothing was removed. To go on without being asked, pass --yes.");
        }
    }
    connection.query(REMOVAL, &[]).await.map_err(failed)?;
    println!("Removed Firemoot from {address}, with {losses}.");
    Ok(())
}
