//! Reading and writing a table's rows as its type.

use std::cell::{Cell, OnceCell};
use std::sync::{Arc, LazyLock};

use redb::{ReadableTable, ReadableTableMetadata, TableDefinition, TableHandle};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ALL, Key, Span, Table, unknown_table};
use crate::store::pace::give_way;
use crate::store::wiping::Changes;
use crate::store::{Error, codec, format1};

type Bytes = &'static [u8];

/// In the file, a table is named by its number, unless format 1 gave it a name.
static STORED_NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let name = |number| format1::table_name(number).map_or_else(|| number.to_string(), Into::into);
    (0..ALL.len()).map(name).collect()
});

fn definition(number: usize) -> TableDefinition<'static, Bytes, Bytes> {
    TableDefinition::new(&STORED_NAMES[number])
}

/// Reading, from a view or from inside the fold's own transaction.
pub(in crate::store) trait Rows {
    fn table(&self, number: u8) -> Result<&impl ReadableTable<Bytes, Bytes>, Error>;

    fn decode<R: DeserializeOwned>(&self, _table: u8, row: &[u8]) -> Result<R, Error> {
        codec::decode(row)
    }

    fn get<R: DeserializeOwned>(&self, table: Table<R>, key: &Key) -> Result<Option<R>, Error> {
        give_way();
        let row = self.table(table.number)?.get(key.0.as_slice())?;
        row.map(|row| self.decode(table.number, row.value())).transpose()
    }

    /// For a row that another row refers to.
    fn require<R: DeserializeOwned>(&self, table: Table<R>, key: &Key) -> Result<R, Error> {
        let name = ALL[usize::from(table.number)].0;
        let missing = || Error::Damaged(format!("{name} lacks row {}", hex::encode(&key.0)));
        self.get(table, key)?.ok_or_else(missing)
    }

    fn scan<R: DeserializeOwned>(
        &self,
        table: Table<R>,
        span: Span,
    ) -> Result<impl DoubleEndedIterator<Item = Result<(Key, R), Error>>, Error> {
        let rows =
            self.table(table.number)?.range(span.start.0.as_slice()..span.end.0.as_slice())?;
        Ok(rows.map(move |row| {
            let (key, row) = row?;
            Ok((Key(key.value().to_vec()), self.decode(table.number, row.value())?))
        }))
    }

    fn all<R: DeserializeOwned>(&self, table: Table<R>, prefix: Key) -> Result<Vec<R>, Error> {
        self.scan(table, prefix.prefix())?.map(|row| Ok(row?.1)).collect()
    }
}

/// The store as it stood at one point of the log.
pub struct View {
    tables: [OnceCell<redb::ReadOnlyTable<Bytes, Bytes>>; ALL.len()],
    transaction: redb::ReadTransaction,
    /// Keeps the file open after a wipe has replaced it.
    _database: Arc<redb::Database>,
}

impl View {
    pub(in crate::store) fn new(
        transaction: redb::ReadTransaction,
        database: Arc<redb::Database>,
    ) -> Self {
        Self { tables: std::array::from_fn(|_| OnceCell::new()), transaction, _database: database }
    }

    /// The numbers of the tables in the file, in order. An older file lacks the later ones.
    pub(in crate::store) fn stored_tables(&self) -> Result<Vec<u8>, Error> {
        let number = |table: redb::UntypedTableHandle| {
            let number = STORED_NAMES.iter().position(|name| name == table.name());
            number.map(|number| number as u8).ok_or_else(|| unknown_table(table.name()))
        };
        let mut numbers =
            self.transaction.list_tables()?.map(number).collect::<Result<Vec<_>, _>>()?;
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(in crate::store) fn row_count(&self) -> Result<u64, Error> {
        self.stored_tables()?.into_iter().map(|number| Ok(self.table(number)?.len()?)).sum()
    }

    /// Every row of every table, undecoded.
    pub(in crate::store) fn each_row(
        &self,
        mut each: impl FnMut(u8, &[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for number in self.stored_tables()? {
            for row in self.table(number)?.iter()? {
                let (key, row) = row?;
                give_way();
                each(number, key.value(), row.value())?;
            }
        }
        Ok(())
    }
}

impl Rows for View {
    fn table(&self, number: u8) -> Result<&impl ReadableTable<Bytes, Bytes>, Error> {
        let cell = &self.tables[usize::from(number)];
        if let Some(table) = cell.get() {
            return Ok(table);
        }
        let table = self.transaction.open_table(definition(number.into()))?;
        Ok(cell.get_or_init(|| table))
    }
}

/// The tables, open for one transaction's writes.
pub(in crate::store) struct Writer<'t> {
    tables: Vec<redb::Table<'t, Bytes, Bytes>>,
    encoded: Vec<u8>,
    /// The bytes of rows removed, less those of rows written.
    freed: &'t Cell<i64>,
    changes: Option<&'t mut Changes>,
}

impl<'t> Writer<'t> {
    pub fn new(
        transaction: &'t redb::WriteTransaction,
        freed: &'t Cell<i64>,
        changes: Option<&'t mut Changes>,
    ) -> Result<Self, Error> {
        let tables = (0..ALL.len()).map(|number| transaction.open_table(definition(number)));
        Ok(Self { tables: tables.collect::<Result<_, _>>()?, encoded: Vec::new(), freed, changes })
    }

    pub fn put<R: Serialize>(&mut self, table: Table<R>, key: &Key, row: &R) -> Result<(), Error> {
        give_way();
        self.encoded.clear();
        codec::encode_onto(&mut self.encoded, row);
        let row = std::mem::take(&mut self.encoded);
        let written = self.set_raw(table.number, &key.0, Some(&row));
        self.encoded = row;
        written
    }

    pub fn delete<R>(&mut self, table: Table<R>, key: &Key) -> Result<(), Error> {
        self.set_raw(table.number, &key.0, None)
    }

    pub fn delete_all<R>(&mut self, table: Table<R>, prefix: Key) -> Result<(), Error> {
        let Span { start, end } = prefix.prefix();
        let (number, table) = (table.number, &mut self.tables[usize::from(table.number)]);
        let is_kept = |key: &[u8], row: &[u8]| {
            self.freed.update(|freed| freed + (key.len() + row.len()) as i64);
            self.changes.iter_mut().for_each(|changes| changes.note(number, key, 0));
            false
        };
        Ok(table.retain_in(start.0.as_slice()..end.0.as_slice(), is_kept)?)
    }

    /// Writes an encoded row, or deletes one.
    pub fn set_raw(&mut self, number: u8, key: &[u8], row: Option<&[u8]>) -> Result<(), Error> {
        let table =
            self.tables.get_mut(usize::from(number)).ok_or_else(|| unknown_table(number))?;
        let bytes = row.map_or(0, <[u8]>::len);
        self.changes.iter_mut().for_each(|changes| changes.note(number, key, bytes));
        let old = match row {
            Some(row) => table.insert(key, row)?,
            None => table.remove(key)?,
        };
        let size = |row: Option<usize>| row.map_or(0, |row| key.len() + row) as i64;
        let change = size(old.map(|old| old.value().len())) - size(row.map(<[u8]>::len));
        self.freed.update(|freed| freed + change);
        Ok(())
    }
}

impl Rows for Writer<'_> {
    fn table(&self, number: u8) -> Result<&impl ReadableTable<Bytes, Bytes>, Error> {
        Ok(&self.tables[usize::from(number)])
    }
}
