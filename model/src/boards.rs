//! What each board should have.

const TABLE: &str = include_str!("../data/boards.tsv");

#[derive(Debug, PartialEq)]
pub struct Board {
    pub name: &'static str,
    pub nvlinks: u32,
}

pub fn find(pci_device_id: u16) -> Option<Board> {
    let [_, name, nvlinks] =
        crate::table::rows(TABLE).find(|[device, _, _]| u16::from_str_radix(device, 16) == Ok(pci_device_id))?;
    Some(Board { name, nvlinks: nvlinks.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_can_be_found() {
        for [device, name, _] in crate::table::rows(TABLE) {
            assert_eq!(find(u16::from_str_radix(device, 16).unwrap()).unwrap().name, name);
        }
    }
}
