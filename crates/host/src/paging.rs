//! Cuts a list into pages.

/// How much of a list a request asks for.
#[derive(Debug, Clone, Copy)]
pub struct Page(u32);

impl Page {
    pub const DEFAULT: u32 = 100;
    pub const MAX: u32 = 1000;

    /// Zero means the default size.
    pub fn new(limit: u32) -> Self {
        Self(if limit == 0 { Self::DEFAULT } else { limit.min(Self::MAX) })
    }

    /// How many rows to read: one more than the page holds, to learn whether another follows.
    pub fn rows(self) -> i64 {
        i64::from(self.0) + 1
    }

    /// Drops the extra row, and gives the cursor of the next page, which is empty after the last.
    pub fn cut<T>(self, rows: &mut Vec<T>, cursor: impl Fn(&T) -> String) -> String {
        let more = rows.len() > self.0 as usize;
        rows.truncate(self.0 as usize);
        rows.last().filter(|_| more).map(cursor).unwrap_or_default()
    }
}
