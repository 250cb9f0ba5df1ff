//! An entry as bytes. docs/design.md gives the format.

use crate::data::{Changes, Column, NullArrays, Table, packed};
use crate::error::{Context, Reason, Result, bail, error};
use crate::ids::Lsn;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt8Type};
use arrow::ipc::writer::{CompressionContext, DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow::ipc::{MetadataVersion, reader, root_as_message};
use arrow::util::bit_util::{get_bit, set_bit};
use lakefront_core::entry::{MAX_ENTRY_BYTES, Step};
use std::collections::HashMap;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// Ends the message about a damaged entry.
pub const SEE_VERIFY: &str = ": see lakefront_verify";
const MAGIC: &[u8] = b"LF";
/// From this many rows on, Arrow's header hardly counts, and its buffers are quicker to read.
const MANY_ROWS: usize = 100;

/// How an entry holds its arrays. The numbers are its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Arrow = 1,
    Packed = 2,
    /// As `Packed`, with a truncate or a rejected row, which earlier releases would misread.
    Extended = 3,
}

impl Version {
    /// The best for these steps that a log of this format may hold.
    pub fn choose(log_format: i64, steps: &[Changes]) -> Self {
        match log_format {
            _ if steps.iter().any(|step| step.truncates() || step.rejected() > 0) => Self::Extended,
            2.. if steps.iter().all(|step| step.len() < MANY_ROWS) => Self::Packed,
            _ => Self::Arrow,
        }
    }
}

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_ENTRY_BYTES {
        let cause = error!(Invalid, "the call holds more than 64 MiB: split it, or load the rows with a plain INSERT");
        return Err(cause.because(Reason::TooLarge));
    }
    Ok(())
}

fn schema(types: impl Iterator<Item = DataType>) -> SchemaRef {
    Arc::new(Schema::new(types.map(|ty| Field::new("", ty, true)).collect::<Vec<_>>()))
}

pub fn encode(steps: &[Changes], version: Version) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend(MAGIC.iter().chain(&[version as u8]));
    for step in steps {
        let mut arrays: Vec<&dyn Array> = vec![&step.ops, &step.named];
        arrays.extend(step.columns.iter().map(|column| column.values.as_ref()));
        let is_stored = |array: &&dyn Array| array.logical_null_count() < array.len();
        let mut stored = vec![0; arrays.len().div_ceil(8)];
        (0..arrays.len()).filter(|index| is_stored(&arrays[*index])).for_each(|index| set_bit(&mut stored, index));
        arrays.retain(is_stored);
        bytes.extend(step.table.layout.to_le_bytes());
        match version {
            Version::Arrow => put_arrow(&mut bytes, stored, &arrays)?,
            Version::Packed | Version::Extended => {
                bytes.extend(stored);
                packed::put_number(&mut bytes, step.len());
                arrays.into_iter().for_each(|array| packed::put_array(&mut bytes, array));
                check_size(bytes.len())?;
            }
        }
    }
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    Ok(bytes)
}

fn put_arrow(bytes: &mut Vec<u8>, stored: Vec<u8>, arrays: &[&dyn Array]) -> Result<()> {
    let schema = schema(arrays.iter().map(|array| array.data_type().clone()));
    let batch = RecordBatch::try_new(schema, arrays.iter().map(|array| array.slice(0, array.len())).collect())?;
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let (mut dictionaries, mut context) = (DictionaryTracker::new(false), CompressionContext::default());
    let (_, message) = IpcDataGenerator::default().encode(&batch, &mut dictionaries, &options, &mut context)?;
    for part in [stored, message.ipc_message, message.arrow_data] {
        check_size(bytes.len() + part.len())?;
        bytes.extend((part.len() as u32).to_le_bytes());
        bytes.extend(part);
    }
    Ok(())
}

pub fn decode(lsn: Lsn, bytes: &[u8], mut layout: impl FnMut(i64) -> Result<Arc<Table>>) -> Result<Vec<Changes>> {
    let damaged = |what| error!(Corrupt, "WAL entry {lsn} is damaged ({what}){SEE_VERIFY}");
    let (content, checksum) = bytes.split_last_chunk().ok_or_else(|| damaged("it is cut short"))?;
    if xxh3_64(content) != u64::from_le_bytes(*checksum) {
        return Err(damaged("its checksum is wrong"));
    }
    let (version, mut rest) = match content.strip_prefix(MAGIC).and_then(<[u8]>::split_first) {
        Some((1, rest)) => (Version::Arrow, rest),
        Some((2 | 3, rest)) => (Version::Packed, rest),
        Some((version, _)) => {
            bail!(Unavailable, "WAL entry {lsn} has format {version}, from a newer lakefront: upgrade this one")
        }
        None => return Err(damaged("it is no entry")),
    };
    let mut steps = Vec::new();
    while let Some((id, parts)) = rest.split_first_chunk() {
        rest = parts;
        let step = decode_step(
            lsn,
            version,
            layout(i64::from_le_bytes(*id)).context(|| format!("WAL entry {lsn}"))?,
            &mut rest,
        );
        steps.push(step.ok_or_else(|| damaged("its rows do not fit their layout"))?);
    }
    if rest.is_empty() { Ok(steps) } else { Err(damaged("it ends inside a step")) }
}

/// The bitmap of the arrays that are stored, and those arrays.
type Stored<'a> = (&'a [u8], Vec<ArrayRef>);

fn stored_types<'a>(types: &'a [DataType], stored: &'a [u8]) -> impl Iterator<Item = &'a DataType> {
    (0..types.len()).filter(|index| get_bit(stored, *index)).map(|index| &types[index])
}

fn take_arrow<'a>(rest: &mut &'a [u8], types: &[DataType]) -> Option<Stored<'a>> {
    let mut part = || {
        let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        rest.split_off(..len as usize)
    };
    let (stored, header, body) = (part().filter(|stored| stored.len() == types.len().div_ceil(8))?, part()?, part()?);
    let (schema, header) = (schema(stored_types(types, stored).cloned()), root_as_message(header).ok()?);
    let (header, body) = (header.header_as_record_batch()?, Buffer::from(body));
    // Arrow panics on a buffer that lies outside the body.
    let read = || Ok(reader::read_record_batch(&body, header, schema, &HashMap::new(), None, &MetadataVersion::V5)?);
    Some((stored, crate::error::guard(read).ok()?.into_parts().1))
}

fn take_packed<'a>(rest: &mut &'a [u8], types: &[DataType]) -> Option<Stored<'a>> {
    let (stored, len) = (rest.split_off(..types.len().div_ceil(8))?, packed::take_number(rest)?);
    Some((stored, stored_types(types, stored).map(|ty| packed::take_array(rest, ty, len)).collect::<Option<_>>()?))
}

fn decode_step(lsn: Lsn, version: Version, table: Arc<Table>, rest: &mut &[u8]) -> Option<Changes> {
    let own = [DataType::UInt8, DataType::LargeBinary];
    let types: Vec<_> = own.into_iter().chain(table.fields.iter().map(|field| field.ty.arrow())).collect();
    let (stored, found) =
        if version == Version::Arrow { take_arrow(rest, &types)? } else { take_packed(rest, &types)? };
    let (len, mut found) = (found.first().filter(|_| get_bit(stored, 0))?.len(), found.into_iter());
    let mut nulls = NullArrays::new(len);
    let mut arrays = types
        .iter()
        .enumerate()
        .map(|(index, ty)| if get_bit(stored, index) { found.next() } else { Some(nulls.of(ty)) });
    let ops = arrays.next()??.as_primitive::<UInt8Type>().clone();
    let named = arrays.next()??.as_binary::<i64>().clone();
    let columns =
        table.fields.iter().zip(arrays).map(|(field, values)| Some(Column { ty: field.ty.clone(), values: values? }));
    Some(Changes {
        lsns: UInt64Array::from_value(lsn.0, len),
        ops,
        named,
        columns: columns.collect::<Option<_>>()?,
        table,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::samples::{changes, history, table};
    use crate::error::Kind;
    use proptest::prelude::*;

    fn version() -> impl Strategy<Value = Version> {
        prop_oneof![Just(Version::Arrow), Just(Version::Packed)]
    }

    proptest! {
        #[test]
        fn steps_read_back(version in version(), first in history(), second in history()) {
            let steps = [changes(&first), changes(&second)];
            let decoded = decode(Lsn(0), &encode(&steps, version).unwrap(), |_| Ok(table())).unwrap();
            assert_eq!(format!("{decoded:?}"), format!("{steps:?}"));
        }

        #[test]
        fn a_cut_or_altered_entry_is_refused(version in version(), rows in history(), at: prop::sample::Index, flip in 1..=255u8) {
            let mut bytes = encode(&[changes(&rows)], version).unwrap();
            let at = at.index(bytes.len());
            assert_eq!(decode(Lsn(1), &bytes[..at], |_| Ok(table())).unwrap_err().kind, Kind::Corrupt);
            bytes[at] ^= flip;
            assert_eq!(decode(Lsn(1), &bytes, |_| Ok(table())).unwrap_err().kind, Kind::Corrupt);
        }
    }

    proptest! {
        /// The checksum is made to fit, so the decoder itself meets the damage.
        #[test]
        fn no_bytes_make_the_decoder_panic(version in version(), rows in history(), at: prop::sample::Index, byte: u8, cut: bool) {
            let mut bytes = encode(&[changes(&rows)], version).unwrap();
            bytes.truncate(bytes.len() - 8);
            let at = at.index(bytes.len());
            if cut { bytes.truncate(at) } else { bytes[at] = byte }
            bytes.extend(xxh3_64(&bytes).to_le_bytes());
            if let Ok(steps) = decode(Lsn(1), &bytes, |_| Ok(table())) {
                assert!(steps.iter().all(|step| step.columns.iter().all(|column| column.len() == step.len())));
            }
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let mut bytes = b"LF\x04".to_vec();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        assert!(decode(Lsn(1), &bytes, |_| Ok(table())).unwrap_err().message.contains("newer lakefront"));
    }
}
