//! The tables that mocks read.

use crate::FixedResponse;

table! {
    /// What a mock answers to the requests that match.
    pub struct MockRule: Match {
        /// The answer.
        pub respond: FixedResponse,
    }
}
