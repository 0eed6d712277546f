//! The metastore's calls for tables. The numbers are the field ids of `hive_metastore.thrift`.

use std::time::Duration;

use gleaner_format::Result;

use super::{
    connection::{Answer, Connections, Exception, ExceptionKind},
    thrift::Value,
};
use crate::catalog::{
    metastore_table::{self, METADATA_LOCATION},
    pointer::Swap,
};

const PARAMETERS: i16 = 9;
/// Without this capability, one insert-only table makes Hive 3 refuse its whole batch.
const INSERT_ONLY_TABLES: i32 = 2;

pub(super) struct Metastore {
    pub(super) connections: Connections,
    /// For how long after it was sent an update may still land.
    pub(super) alter_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Update {
    /// Hive 2.3.10 and 4 compare and swap. Older ones ignore the condition.
    Conditional,
    /// Safe only under the table's lock.
    Plain,
}

/// A table's definition, with all its fields.
pub(super) struct Definition(Value);

impl Metastore {
    pub(super) async fn databases(&self) -> Result<Vec<String>> {
        let answer = self.connections.ask("get_all_databases", &Value::of([])).await?;
        self.names(
            answer.map_err(|thrown| self.connections.refused("list the databases", &thrown))?,
        )
    }

    pub(super) async fn table_names(
        &self,
        database: &str,
    ) -> Result<Result<Vec<String>, Exception>> {
        let arguments = Value::of([(1, Value::text(database))]);
        match self.connections.ask("get_all_tables", &arguments).await? {
            Ok(names) => self.names(names).map(Ok),
            Err(thrown) => Ok(Err(thrown)),
        }
    }

    /// Leaves out those that are gone.
    pub(super) async fn tables(
        &self,
        database: &str,
        names: &[String],
    ) -> Result<Result<Vec<Definition>, Exception>> {
        let names = Value::list(names.iter().map(|name| Value::text(name)));
        match self.get("get_table_objects_by_name", database, names).await? {
            Ok(tables) => Ok(Ok(self.items(tables)?.into_iter().map(Definition).collect())),
            // UnknownDBException
            Err(thrown) if thrown.kind == ExceptionKind::Declared(3) => Ok(Ok(Vec::new())),
            Err(thrown) => Ok(Err(thrown)),
        }
    }

    pub(super) async fn table(&self, database: &str, name: &str) -> Result<Option<Definition>> {
        match self.get("get_table", database, Value::text(name)).await? {
            Ok(table) => {
                let table = table.map(Definition).filter(|table| table.name().is_some());
                table.map(Some).ok_or_else(|| self.connections.not_understood())
            }
            // NoSuchObjectException
            Err(thrown) if thrown.kind == ExceptionKind::Declared(2) => Ok(None),
            Err(thrown) => Err(self.connections.refused("load the table", &thrown)),
        }
    }

    /// Sends `table` back with the parameters of `swap`, once.
    pub(super) async fn alter(
        &self,
        database: &str,
        name: &str,
        Definition(mut table): Definition,
        swap: &Swap,
        update: Update,
    ) -> Result<Answer> {
        if let Some(parameters) = table.field_mut(PARAMETERS) {
            for (key, value) in
                metastore_table::updates(swap, |key| parameters.entry(key).is_some())
            {
                parameters.set_entry(key, &value);
            }
        }
        // The metastore would otherwise list the table's files, to count them.
        let mut context = vec![("DO_NOT_UPDATE_STATS", "true")];
        if update == Update::Conditional {
            context.push(("expected_parameter_key", METADATA_LOCATION));
            context.push(("expected_parameter_value", &swap.old));
        }
        let arguments = Value::of([
            (1, Value::text(database)),
            (2, Value::text(name)),
            (3, table),
            (4, Value::of([(1, Value::text_map(context))])),
        ]);
        let method = "alter_table_with_environment_context";
        self.connections.send(method, &arguments, self.alter_timeout).await
    }

    /// Hive 2.3 added a `_req` form of `method`, and Hive 4.0.1 removed the plain one.
    async fn get(&self, method: &str, database: &str, which: Value) -> Result<Answer> {
        let plain = [(1, Value::text(database)), (2, which)];
        let capabilities = Value::of([(1, Value::list([Value::int(INSERT_ONLY_TABLES)]))]);
        let request = Value::of([(1, Value::of(plain.iter().cloned().chain([(3, capabilities)])))]);
        match self.connections.ask(&format!("{method}_req"), &request).await? {
            Err(thrown) if thrown.kind == ExceptionKind::UnknownMethod => {
                self.connections.ask(method, &Value::of(plain)).await
            }
            answer => Ok(answer.map(|result| result?.into_field(1))),
        }
    }

    fn items(&self, list: Option<Value>) -> Result<Vec<Value>> {
        list.and_then(Value::into_items).ok_or_else(|| self.connections.not_understood())
    }

    fn names(&self, list: Option<Value>) -> Result<Vec<String>> {
        let names: Option<_> =
            self.items(list)?.iter().map(|name| name.as_text().map(String::from)).collect();
        names.ok_or_else(|| self.connections.not_understood())
    }
}

impl Definition {
    pub(super) fn name(&self) -> Option<&str> {
        self.0.field(1)?.as_text()
    }

    /// The path of the table's metadata file. `None` if it has no Iceberg table.
    pub(super) fn pointer(&self) -> Option<&str> {
        metastore_table::pointer(|key| self.0.field(PARAMETERS)?.entry(key))
    }
}
