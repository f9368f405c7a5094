//! Remembers rows that every request reads, where no other process can change them.

use std::{collections::HashMap, hash::Hash};

use parking_lot::RwLock;

use crate::{Result, Store};

/// Holds found rows only, so that requests for what does not exist cannot fill it.
pub(crate) struct Cache<K, V> {
    enabled: bool,
    /// The number of times it was cleared, and the rows.
    state: RwLock<(u64, HashMap<K, V>)>,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(store: &Store) -> Self {
        Self { enabled: store.is_exclusive(), state: RwLock::default() }
    }

    pub async fn get(&self, key: K, load: impl Future<Output = Result<Option<V>>>) -> Result<Option<V>> {
        let generation = {
            let state = self.state.read();
            if let Some(value) = state.1.get(&key) {
                return Ok(Some(value.clone()));
            }
            state.0
        };
        let loaded = Box::pin(load).await?;
        let mut state = self.state.write();
        // A write that committed while we read has cleared the cache, and what we read may be older than it.
        if let Some(value) = loaded.as_ref().filter(|_| self.enabled && state.0 == generation) {
            state.1.insert(key, value.clone());
        }
        Ok(loaded)
    }

    /// Call this after a write commits and before it is acknowledged.
    pub fn clear(&self) {
        let mut state = self.state.write();
        *state = (state.0 + 1, HashMap::new());
    }
}
