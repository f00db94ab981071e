pub mod answer;
pub mod cron;
pub mod freeze;
pub mod grants;
pub mod history;
pub mod overview;
pub mod pending;
pub mod request;
mod timeline;
