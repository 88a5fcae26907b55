//! Checks on a whole dataset, made before anything is compared. A check either refuses the dataset
//! or returns warnings. The checks that need a results folder are in `import::checks`.

pub mod names;
pub mod pairing;
pub mod pooling;
