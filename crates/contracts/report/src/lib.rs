//! What ferry's tools find, as data. The library writes it, and the command completes and shows it.

pub mod findings;
pub mod job;
pub mod journal;
pub mod live;
pub mod log;
pub mod path;
pub mod profile;
pub mod survey;
