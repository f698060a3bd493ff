//! One entity's view. Look-ups read the view itself. A row that a trigger was given goes through
//! the view's expressions, printed anew: a stored function over the row's type would make Postgres
//! refuse to add a column with a default.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use pgrx::pg_sys::Oid;
use pgrx::spi::quote_identifier;

use crate::pg::arg::Arg;
use crate::pg::cache::Origin;
use crate::pg::deparse::SimpleView;
use crate::pg::relation::Relation;
use crate::pg::row::{Column, Row};
use crate::pg::sandbox::as_superuser;
use crate::pg::spi::{Statement, read_latest};

pub struct Source {
    /// Its entity's name, with a number for each source after the first, as in `members2`.
    pub name: String,
    pub table: Oid,
    pub owner: Oid,
    pub schema_name: String,
    pub fields: Vec<Field>,
    pub has_condition: bool,
    /// False if it is a view or a foreign table, or has a subquery or a function that could read another table.
    pub reads_only_its_table: bool,
    view: Oid,
    sql_name: String,
    /// What its subqueries read.
    other_tables: Vec<Oid>,
    /// The column of each field, if all are bare columns and there is no `where`.
    plain_columns: Option<Vec<usize>>,
    over_row: RefCell<Option<Rc<Statement>>>,
}

pub struct Field {
    pub name: String,
    pub type_oid: Oid,
    pub is_computed: bool,
}

impl Source {
    pub fn load(name: String, table: Oid, view: Oid) -> Self {
        Origin::Wiring.depends_on(table);
        Origin::Wiring.depends_on(view);
        let sql = "select distinct refobjid from pg_depend join pg_rewrite on pg_rewrite.oid = objid
                   where classid = 'pg_rewrite'::regclass and refclassid = 'pg_class'::regclass and ev_class = $1::oid";
        let mut other_tables = read_latest(sql, &[Arg::oid(view)], |row| row.at(0).oid());
        other_tables.retain(|other| ![table, view].contains(other));
        let sql = "select from pg_depend join pg_rewrite on pg_rewrite.oid = objid
                   where classid = 'pg_rewrite'::regclass and ev_class = $1::oid
                     and refclassid in ('pg_proc'::regclass, 'pg_operator'::regclass)";
        let calls_own_code = !read_latest(sql, &[Arg::oid(view)], |_| ()).is_empty();
        // Read without a lock, so that a write waits only for the tables that its event needs.
        let sql = "select relowner, nspname::text, relkind in ('r', 'p')
                   from pg_class join pg_namespace n on n.oid = relnamespace where pg_class.oid = $1::oid";
        let found =
            read_latest(sql, &[Arg::oid(table)], |row| (row.at(0).oid(), row.at(1).string(), row.at(2).boolean()));
        let opened = Relation::open(view);
        let (owner, schema_name, is_table) = found.into_iter().next().expect("the view holds on to its table");
        let query = SimpleView::new(&opened).expect("it was checked when it was made");
        let field = |(place, column): (usize, Column)| Field {
            name: column.name,
            type_oid: column.type_oid,
            is_computed: query.is_computed(place),
        };
        let (plain_columns, fields) =
            (query.plain_columns(), opened.columns().into_iter().enumerate().map(field).collect());
        Source {
            name,
            has_condition: query.has_condition(),
            table,
            owner,
            schema_name,
            fields,
            reads_only_its_table: is_table && other_tables.is_empty() && !calls_own_code,
            view,
            sql_name: opened.sql_name(),
            other_tables,
            plain_columns,
            over_row: RefCell::default(),
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub fn has_read_pointer(&self) -> bool {
        self.field("last_read_seq").or(self.field("last_read_at")).is_some()
    }

    /// Those fields of the row, if they can be had without a query.
    pub fn plain_fields<'a>(&self, row: &Row<'a>, wanted: &[&str]) -> Option<Row<'a>> {
        let columns = self.plain_columns.as_ref()?;
        let column = |field: &&str| Some(columns[self.fields.iter().position(|mapped| mapped.name == *field)?]);
        Some(row.rearranged(&Vec::from_iter(wanted.iter().map(column))))
    }

    /// The view's query, with `rows` in its table's place.
    pub fn query_over(&self, rows: &str) -> String {
        let view = SimpleView::new(&Relation::open(self.view)).expect("it was checked when it was made");
        let column = |(place, field): (usize, &Field)| {
            format!("{} as {}", view.column(place, true).expect("it has each field"), quote_identifier(&field.name))
        };
        format!(
            "select {} from {rows} as {} where {}",
            self.fields.iter().enumerate().map(column).collect::<Vec<_>>().join(", "),
            quote_identifier(Relation::open(self.table).name()),
            view.condition(true).unwrap_or_else(|| "true".into()),
        )
    }

    fn reads_whole_row(&self) -> bool {
        self.query_over("").contains(&format!("{}.*", quote_identifier(Relation::open(self.table).name())))
    }

    /// Whether a field or the condition reads the table's column at that place.
    pub fn reads(&self, place: usize) -> bool {
        let sql = "select from pg_depend join pg_rewrite on pg_rewrite.oid = objid
                   where classid = 'pg_rewrite'::regclass and ev_class = $1::oid and (refobjid, refobjsubid) = ($2::oid, $3)";
        let args = [Arg::oid(self.view), Arg::oid(self.table), Arg::Int4(place as i32 + 1)];
        !read_latest(sql, &args, |_| ()).is_empty() || as_superuser(|| self.reads_whole_row())
    }

    /// The view's query for the one row `$1`.
    pub fn query_over_row(&self) -> String {
        // The first gives the row its table's type, which a function may ask for, but fetches every large column.
        self.query_over(if self.reads_whole_row() { "coalesce($1)" } else { "(select ($1).*)" })
    }

    /// Keeps a statement that holds `query_over_row`, for as long as the names in that are right.
    pub fn over_row(&self, sql: impl FnOnce() -> String) -> Rc<Statement> {
        // These locks wait out any rename, which then shows as an invalid plan.
        self.other_tables.iter().for_each(|table| drop(Relation::try_open(*table)));
        let kept = self.over_row.take().filter(|statement| statement.is_current());
        let statement = kept.unwrap_or_else(|| Rc::new(Statement::new(sql())));
        self.over_row.replace(Some(statement.clone()));
        statement
    }
}

/// The view's name in SQL.
impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sql_name.fmt(formatter)
    }
}
