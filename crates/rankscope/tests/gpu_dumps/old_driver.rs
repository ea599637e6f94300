//! Writes dumps as an old driver would: with short rows, and with exceptions only in the lanes. They
//! hold real cubins for GPUs that no dump was recorded on.

use std::path::Path;

const CODE: u64 = 0x7f00_0010_0000;
const LOCAL_WINDOW: u64 = 0x7f00_3100_0000;
const STACK: u32 = 0xff_fd00;
const PARAMETERS_AT: u64 = 0x160;
pub const OUT: u64 = 0x7f00_2000_0000;
pub const COUNT: u32 = 1000;
pub const STORED: u32 = 41;
pub const KEPT: u32 = 77;

/// One device, on which `warps` warps are just past the store of `cubins/store.cu`.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub cubin: &'a str,
    pub warps: u32,
    /// 0 if they only run.
    pub exception: u32,
}

fn number(bytes: &[u8], at: usize, size: usize) -> usize {
    bytes[at..at + size].iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
}

fn put(bytes: &mut [u8], at: usize, value: u64) {
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
}

/// Loads a cubin's only function at `CODE`.
fn relocate(cubin: &mut [u8]) {
    let headers: Vec<usize> =
        (0..number(cubin, 60, 2)).map(|index| number(cubin, 40, 8) + 64 * index).collect();
    for &header in &headers {
        let (start, size) = (number(cubin, header + 24, 8), number(cubin, header + 32, 8));
        let rows = (start..start + size).step_by(number(cubin, header + 56, 8).max(1));
        match number(cubin, header + 4, 4) {
            1 if number(cubin, header + 8, 8) & 4 != 0 => put(cubin, header + 16, CODE),
            2 => {
                let functions: Vec<_> = rows.filter(|&row| cubin[row + 4] & 15 == 2).collect();
                functions.into_iter().for_each(|row| put(cubin, row + 8, CODE));
            }
            kind @ (4 | 9) => {
                let target = number(cubin, headers[number(cubin, header + 44, 4)] + 24, 8);
                for row in rows {
                    let at = target + number(cubin, row, 8);
                    let addend = number(cubin, if kind == 4 { row + 16 } else { at }, 8);
                    if number(cubin, row + 8, 4) == 2 {
                        put(cubin, at, CODE + addend as u64);
                    }
                }
            }
            _ => {}
        }
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn longs(longs: &[u64]) -> Vec<u8> {
    longs.iter().flat_map(|long| long.to_le_bytes()).collect()
}

struct Writer {
    file: Vec<u8>,
    headers: Vec<u8>,
}

impl Writer {
    fn add(&mut self, kind: u32, (link, info): (u32, u32), address: u64, rows: &[Vec<u8>]) -> u32 {
        let (bytes, entry_size) = (rows.concat(), rows.first().map_or(0, Vec::len));
        self.headers.extend(words(&[0, kind]));
        self.headers.extend(longs(&[2, address, self.file.len() as u64, bytes.len() as u64]));
        self.headers.extend([words(&[link, info]), longs(&[0, entry_size as u64])].concat());
        self.file.extend(bytes);
        self.headers.len() as u32 / 64 - 1
    }

    fn table(&mut self, kind: u32, parent: (u32, u32), rows: &[Vec<u8>]) -> u32 {
        self.add(0x8000_0000 + kind, parent, 0, rows)
    }

    fn device(&mut self, parent: (u32, u32), device: &Device, host_thread: u32) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpu_dumps/cubins");
        let stores = std::fs::read_to_string(folder.join("stores.txt")).unwrap();
        let store: Vec<_> =
            stores.lines().find(|line| line.starts_with(device.cubin)).unwrap().split(' ').collect();
        let (pc, stored) =
            (CODE + u64::from_str_radix(store[1], 16).unwrap(), store[2].parse::<usize>().unwrap());
        let mut cubin = std::fs::read(folder.join(store[0])).unwrap();
        relocate(&mut cubin);

        let context = [longs(&[1, 0x7f01 << 32, LOCAL_WINDOW, 0]), words(&[parent.1, host_thread])];
        let contexts = self.table(10, parent, &[context.concat()]);
        let modules = self.table(16, (contexts, 0), &[longs(&[1])]);
        self.table(7, (modules, 0), &[cubin]);
        let grid = [
            longs(&[5, 1, 0, CODE, 1, 0, PARAMETERS_AT, 0, 0]),
            words(&[device.warps, 1, 1, 32, 1, 1, 0, 0]),
        ];
        let grids = self.table(12, parent, &[grid.concat()]);
        self.table(18, (grids, 0), &[[longs(&[OUT]), words(&[COUNT])].concat()]);
        let multiprocessors =
            self.table(11, parent, &(0..device.warps).map(|id| words(&[id, 0])).collect::<Vec<_>>());
        for id in 0..device.warps {
            // The last multiprocessor has the first block.
            let blocks =
                self.table(13, (multiprocessors, id), &[words(&[5, 0, device.warps - 1 - id, 0, 0, 0])]);
            let warp = [longs(&[pc]), words(&[0, 8, 8, 0, (device.exception != 0).into(), 0])];
            let warps = self.table(14, (blocks, 0), &[warp.concat()]);
            let lane = [longs(&[pc + 16, 0]), words(&[3, 3, 0, 0, device.exception, 0, 0, 0])];
            let lanes = self.table(15, (warps, 0), &[lane.concat()]);
            let mut registers = [0x5555; 24];
            (registers[1], registers[stored]) = (STACK, STORED);
            self.table(5, (lanes, 0), &registers.map(|it| words(&[it])));
            self.add(0x8000_0003, (lanes, 0), (STACK - 8).into(), &[words(&[1, 2, KEPT, 3])]);
        }
    }
}

pub fn dump(devices: &[Device], host_thread: u32) -> Vec<u8> {
    let mut writer = Writer { file: vec![0; 64], headers: vec![0; 64] };
    let names = writer.add(3, (0, 0), 0, &[vec![0]]);
    writer.add(3, (0, 0), 0, &[b"\0Tesla\0sm_75\0sm_80\0".to_vec()]);
    let row = |(device, id): (&Device, u64)| {
        longs(&[1, 0, if device.cubin.starts_with("sm_75") { 7 } else { 13 }, id])
    };
    let table = writer.table(9, (0, 0), &devices.iter().zip(0..).map(row).collect::<Vec<_>>());
    devices.iter().zip(0..).for_each(|(device, row)| writer.device((table, row), device, host_thread));
    let Writer { mut file, headers } = writer;
    let counts = words(&[0, 64, 64 << 16, (headers.len() as u32 / 64) | (names << 16)]);
    let header = [
        b"\x7fELF\x02\x01\x01\x33\x07\0\0\0\0\0\0\0".to_vec(),
        words(&[4 | (190 << 16), 1]),
        longs(&[0, 0, file.len() as u64]),
    ];
    file[..64].copy_from_slice(&[header.concat(), counts].concat());
    [file, headers].concat()
}
