//! The HTTP server, and metrics.

use super::{Function, named_lake};
use crate::data::{Batch, Column, Row, Type, Value, list_array, row, struct_array};
use crate::error::{Result, bail};
use crate::host::{Call, Output};
use crate::http::{self, Settings};
use crate::runtime::Database;
use arrow::array::{ArrayRef, LargeStringArray};
use arrow::buffer::OffsetBuffer;
use std::sync::Arc;

pub fn functions() -> Vec<Function> {
    vec![
        Function::new("lakefront_serve", serve)
            .about("Takes writes over HTTP, until lakefront_stop_serving or lakefront_close.")
            .example("CALL lakefront_serve('lake', listen => '127.0.0.1:0')")
            .argument("lake", Type::Varchar)
            .option("listen", Type::Varchar)
            .option("token", Type::Varchar)
            .option("tls_cert", Type::Varchar)
            .option("tls_key", Type::Varchar)
            .option("insecure", Type::Boolean)
            .returns(&["url", "token"], Type::Varchar),
        Function::new("lakefront_stop_serving", |database, call| {
            Ok(Output::row(row![named_lake(database, call)?.stop_serving()]))
        })
        .about("Finishes the requests under way, and stops listening.")
        .example("CALL lakefront_stop_serving('lake')")
        .argument("lake", Type::Varchar)
        .returns(&["was_serving"], Type::Boolean),
        Function::new("lakefront_metrics", |database, _| metrics(database).map(Output::batch))
            .about("Counts of this process's writes and flushes, and how each open lake stands.")
            .example("FROM lakefront_metrics()")
            .returns(&["lake", "name"], Type::Varchar)
            .returns(&["labels"], labels_type())
            .returns(&["value"], Type::Double),
    ]
}

fn serve(database: &Database, call: &Call) -> Result<Output> {
    if database.pool.global_setting(c"enable_external_access").as_deref() == Some("false") {
        bail!(
            Invalid,
            "enable_external_access is off, so no port can be opened: call lakefront_serve before you set it"
        );
    }
    let settings = Settings {
        listen: call.get_or("listen", "127.0.0.1:8470".to_owned())?,
        token: call.get("token")?,
        tls_cert: call.get("tls_cert")?,
        tls_key: call.get("tls_key")?,
        insecure: call.flag("insecure")?,
        time_zone: call.time_zone.clone().or_else(|| database.pool.global_setting(c"TimeZone")),
    };
    let _lifecycle = database.lock_lifecycle()?;
    let lake = named_lake(database, call)?;
    let (url, token) = lake.named(http::serve(&lake, settings))?;
    Ok(Output::row(row![url, token]))
}

fn labels_type() -> Type {
    Type::Map(Type::Varchar.into(), Type::Varchar.into())
}

fn metrics(database: &Database) -> Result<Batch> {
    let (mut rows, mut labels) = (Vec::<Row>::new(), Vec::new());
    for lake in database.lakes() {
        for metric in lake.metrics() {
            for sample in metric.samples {
                rows.push(row![
                    &lake.store.lake().name,
                    [metric.name, sample.suffix].concat(),
                    Value::Null,
                    sample.value
                ]);
                labels.push(sample.label);
            }
        }
    }
    let shape = [("lake", Type::Varchar), ("name", Type::Varchar), ("labels", Type::Varchar), ("value", Type::Double)];
    let mut batch = Batch::from_rows(&shape, rows)?;
    let offsets = OffsetBuffer::from_lengths(labels.iter().map(|label| label.iter().len()));
    let (keys, values): (Vec<_>, Vec<_>) = labels.into_iter().flatten().unzip();
    let parts: Vec<ArrayRef> = vec![Arc::new(LargeStringArray::from(keys)), Arc::new(LargeStringArray::from(values))];
    batch.columns[2] = Column { ty: labels_type(), values: list_array(offsets, struct_array(parts, None)?, None)? };
    Ok(batch)
}
