//! What a table uses outside its folder, for the store's index of borrowers.

use gleaner_format::{Borrower, Error, Found, Gap, Lenders, Result, TableInfo, has_folder};
use gleaner_store::{Key, Listing};

use crate::{
    blobs,
    declared::Declared,
    layout::{SCHEMA, is_paimons_folder},
    options::NAME,
    warehouse::Warehouse,
};

pub(crate) async fn in_folder(
    warehouse: &Warehouse,
    folder: &Key,
    listing: &Listing,
    lenders: &Lenders,
) -> Result<Found> {
    if !has_folder(listing, SCHEMA) {
        return Ok(Found::default());
    }
    let description = TableInfo::description_in(NAME, folder);
    let own = listing.folders.iter().filter(|below| is_paimons_folder(below.name()));
    let mut found = Found { file_folders: own.cloned().collect(), ..Found::default() };
    if lenders.scope_of(&description, Some(folder)).is_none() {
        return Ok(found);
    }
    let (site, paths) = (&warehouse.site, &warehouse.external.paths);
    let location = site.location.join(folder);
    let Some(declared) = Declared::read(&warehouse.reader, &location, folder, listing).await?
    else {
        return Ok(Found::default());
    };
    let mut borrower = Borrower::new(NAME, description, Some(folder.clone()));
    let write_paths = declared.external_paths.iter().filter_map(|path| paths.key(path).ok()?);
    borrower.write_paths = write_paths.filter(|path| !path.is_within(folder)).collect();
    if declared.borrows_blobs {
        borrower.endings = blobs::ENDINGS;
    }
    match warehouse.external.of_table(&*site.backend, &location, folder).await {
        Ok(names) => borrower.files = names.keys.clone(),
        // Paimon imports no file where it lies, so the table can only have written there.
        Err(error @ Error::Damaged { .. }) => {
            let cause = format!("{} cannot be read ({error})", borrower.description);
            borrower.gaps.push((Gap::Writes, cause));
        }
        Err(error) => return Err(error),
    }
    found.borrowers.push(borrower);
    Ok(found)
}
