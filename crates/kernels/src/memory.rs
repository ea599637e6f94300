//! A GPU's memory spaces, by generic addresses.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::fs::FileExt;

use rankscope_cuda::Fields;

use crate::driver::{Result, Space, Status, Warp};
use crate::gpus::Gpus;

const WINDOW_SIZE: u64 = 1 << 24;
/// No real address is this large.
const MADE_UP: u64 = 0xc0b0 << 48;
const MOST_PAGES: usize = 1 << 14;

/// Where the spaces lie among generic addresses.
#[derive(Clone, Copy)]
pub struct Windows {
    pub shared: u64,
    pub local: u64,
    pub parameters: u64,
}

/// `None` if it cannot be read.
type Page = Option<Vec<u8>>;

/// The evaluator reads a number at a time, and each call to the driver takes 30 µs.
#[derive(Default)]
pub struct Pages(RefCell<HashMap<(Space, u64), Page>>);

impl Pages {
    pub fn forget(&self) {
        self.0.borrow_mut().clear();
    }
}

impl Gpus {
    /// The API does not tell. From sm_70 to sm_90 a launch has them in its constant bank; elsewhere
    /// the addresses of shared and local variables are made up, and the driver sorts out real pointers.
    pub fn windows(&self, warp: &Warp) -> Windows {
        let (device, parameters) = (warp.slot.device, MADE_UP);
        let real = || {
            self.driver.architecture(device).ok().filter(|it| it.len() == "sm_90".len())?;
            let mut bytes = [0; 16];
            let bank = self.driver.bank(device, warp.grid, 0).ok()?;
            self.driver.read(Space::Global, bank.checked_add(0x18)?, &mut bytes).ok()?;
            let [shared, local] = [0, 8].map(|at| Fields(&bytes).u64(at));
            let is_window = |start: u64| start > u32::MAX.into() && start.is_multiple_of(WINDOW_SIZE);
            (is_window(shared) && is_window(local)).then_some(Windows { shared, local, parameters })
        };
        let made_up = Windows { shared: MADE_UP + WINDOW_SIZE, local: MADE_UP + 2 * WINDOW_SIZE, parameters };
        *self.windows.borrow_mut().entry((device, warp.grid)).or_insert_with(|| real().unwrap_or(made_up))
    }

    /// The space of a generic address, and the address within it.
    pub fn resolve(&self, warp: &Warp, lane: u32, address: u64) -> (Space, u64) {
        let (windows, slot) = (self.windows(warp), warp.slot);
        let spaces = [
            (windows.local, Space::Local(slot, lane)),
            (windows.shared, Space::Shared(slot)),
            (windows.parameters, Space::Parameters(slot)),
        ];
        let within =
            |(start, space)| Some((space, address.checked_sub(start).filter(|&it| it < WINDOW_SIZE)?));
        let rest = if windows.local < MADE_UP { Space::Global } else { Space::Generic(slot, lane) };
        spaces.into_iter().find_map(within).unwrap_or((rest, address))
    }

    fn read_afresh(&self, space: Space, address: u64, buffer: &mut [u8]) -> Result<()> {
        match self.driver.read(space, address, buffer) {
            // Pinned memory, or managed memory that is on the host now.
            Err(Status::NOT_ON_DEVICE) => {
                self.program.memory.read_exact_at(buffer, address).map_err(|_| Status::NOT_ON_DEVICE)
            }
            outcome => outcome,
        }
    }

    pub fn read(&self, space: Space, address: u64, buffer: &mut [u8]) -> Result<()> {
        let size = if space == Space::Global { 1024 } else { 128 };
        let (start, offset) = (address - address % size, (address % size) as usize);
        let mut pages = self.pages.0.borrow_mut();
        if pages.len() > MOST_PAGES {
            pages.clear();
        }
        let read = || {
            let mut page = vec![0; size as usize];
            self.read_afresh(space, start, &mut page).ok().map(|()| page)
        };
        let fits = offset + buffer.len() <= size as usize;
        // A space may start or end within a page.
        match fits.then(|| pages.entry((space, start)).or_insert_with(read).as_ref()).flatten() {
            Some(page) => buffer.copy_from_slice(&page[offset..offset + buffer.len()]),
            None => self.read_afresh(space, address, buffer)?,
        }
        Ok(())
    }

    pub fn write(&self, space: Space, address: u64, bytes: &[u8]) -> Result<()> {
        self.pages.forget();
        match self.driver.write(space, address, bytes) {
            Err(Status::NOT_ON_DEVICE) => {
                self.program.memory.write_all_at(bytes, address).map_err(|_| Status::NOT_ON_DEVICE)
            }
            outcome => outcome,
        }
    }
}
