//! What entries come to against the lake's present schema. The live views and the flush both go through here, which is
//! why a row reads the same before a flush and after it.

mod align;
mod apply;
mod fold;
mod json;
pub mod letters;
mod net;
mod resolve;

pub use align::{align, check_values};
pub use apply::apply;
pub use fold::fold;
pub use json::{json_rows, strict_json};
pub use net::{Net, Outline, cells, sections};
pub use resolve::{Resolved, resolve};
