use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ApiError, Reply};
use crate::log::View;
use crate::store::{Key, Order, StoreError, Table};

/// Well under the 4 MiB that gRPC clients accept by default.
const PAGE_BYTES_MAX: usize = 2 << 20;
/// A filter that matches little ends its page early rather than read the whole table.
const ROWS_READ_MAX: usize = 5000;

pub fn page_size(wished: u32) -> usize {
    if wished == 0 { 100 } else { wished.min(1000) as usize }
}

pub struct Page {
    size: usize,
    after: Option<Vec<u8>>,
    order: Order,
}

impl Page {
    pub fn new(size: u32, token: &str, order: Order) -> Reply<Self> {
        let after =
            hex::decode(token).map_err(|_| ApiError::invalid("`page_token` is not one that a list returned"))?;
        Ok(Self { size: page_size(size), after: Some(after).filter(|after| !after.is_empty()), order })
    }

    /// The records under `prefix` that `show` keeps, and the next page's token.
    pub fn read<V: Serialize + DeserializeOwned, T: Message>(
        &self,
        view: &View,
        table: &Table<V>,
        prefix: impl Key,
        mut show: impl FnMut(V) -> Reply<Option<T>>,
    ) -> Reply<(Vec<T>, String)> {
        let (mut items, mut bytes, mut last) = (Vec::new(), 0, Vec::new());
        for (read, row) in table.scan(&view.tables, table.key(prefix), self.after.as_deref(), self.order)?.enumerate() {
            if items.len() == self.size || bytes > PAGE_BYTES_MAX || read == ROWS_READ_MAX {
                return Ok((items, hex::encode(last)));
            }
            // One damaged record must not hide the others. The check of the store reports it.
            let (key, record) = match row {
                Err(StoreError::Damaged(_)) => continue,
                row => row?,
            };
            last = key;
            if let Some(item) = show(record)? {
                bytes += item.encoded_len();
                items.push(item);
            }
        }
        Ok((items, String::new()))
    }
}
