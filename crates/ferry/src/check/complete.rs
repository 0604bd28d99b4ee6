//! Gives findings their source lines, and their variables' names.

use std::collections::BTreeSet;
use std::path::PathBuf;

use report::findings::{Finding, SourceLocation};
use report::path;

use crate::directive;
use crate::locations::{Locations, own_place, spelt_as_on_disk};

/// A device image has file names as the compiler was given them. The host's places show from which folder that was.
fn anchor_image_files(stack: &mut [SourceLocation]) {
    let anchors: Vec<PathBuf> =
        stack.iter().filter_map(|place| place.object.as_ref().and(place.file.as_deref()).map(path::decode)).collect();
    for file in stack.iter_mut().filter(|place| place.object.is_none()).filter_map(|place| place.file.as_mut()) {
        let mut candidates =
            anchors.iter().flat_map(|anchor| anchor.ancestors()).map(|folder| spelt_as_on_disk(&folder.join(&*file)));
        if let Some(found) = candidates.find(|path| path.is_file()) {
            *file = path::encode(&found);
        }
    }
}

pub fn complete(findings: &mut [Finding]) {
    let mut places = Locations::default();
    for finding in findings {
        finding.stack = finding.stack.iter().flat_map(|place| places.expand(place)).collect();
        anchor_image_files(&mut finding.stack);
        finding.place = own_place(&finding.stack);
        finding.related.iter_mut().for_each(|related| related.place = own_place(&places.expand(&related.place)));
        let symbol = finding.data.as_ref().and_then(|data| places.variable(data));
        finding.variable = symbol.or_else(|| name_in_common(finding, &mut places));
    }
}

/// Memory on the heap or the stack has no symbol. But if just one of the names in the directive that mapped it is also
/// on the line of the mistake, that is the one.
fn name_in_common(finding: &Finding, places: &mut Locations) -> Option<String> {
    let mapping = finding.related.iter().find(|related| related.message.contains("mapped here"))?;
    let (directive, statement) = (places.statement(&mapping.place)?, places.line(&finding.place)?);
    let words = |text: &str| -> BTreeSet<String> {
        text.split(|it: char| !it.is_alphanumeric() && it != '_').map(Into::into).collect()
    };
    let items = directive::clauses(&directive).into_iter().flat_map(|clause| clause.items);
    let mut names = BTreeSet::from_iter(items.map(|item| directive::variable(&item)))
        .into_iter()
        .filter(|item| words(&statement).contains(item.rsplit(['.', '%', '>']).next().unwrap_or(item)));
    names.next().filter(|_| names.next().is_none())
}
