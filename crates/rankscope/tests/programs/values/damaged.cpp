// Containers whose insides have been overwritten.
#include <cstdlib>
#include <cstring>
#include <forward_list>
#include <list>
#include <map>
#include <string>
#include <vector>

struct Ring { Ring &self; Ring *next; std::vector<Ring> more; };

template <class T> void **words(T &object) { return reinterpret_cast<void **>(&object); }

int main() {
  std::list<long> cyclic{1, 2, 3};
  // Both links precede the element. Those of the last node now lead to the first.
  words(cyclic.back())[-1] = words(cyclic.back())[-2] = words(cyclic.front()) - 2;
  //? cyclic => {1, 2, 3} <damaged or not yet constructed: its links form a cycle>
  //? cyclic[1000000000] => <damaged or not yet constructed: its links form a cycle>
  std::forward_list<long> endless{4, 5};
  words(*++endless.begin())[-1] = words(endless.front()) - 1;
  //? endless => {4, 5, ...} <damaged or not yet constructed: its links form a cycle>
  std::vector<double> vast(4), backwards(4);
  words(vast)[1] = words(vast)[2] = vast.data() + (1ul << 50);
  words(backwards)[1] = backwards.data() - 3;
  //? vast => <damaged or not yet constructed: it claims a length of 1125899906842624 at 0x...
  //? sum(vast) => <damaged or not yet constructed: it claims a length of 1125899906842624 at 0x...
  //? backwards => <damaged or not yet constructed: it claims a length of -3 at 0x...
  std::string text(100, 'x');
  words(text)[1] = reinterpret_cast<void *>(-2);
  //? text => <damaged or not yet constructed: it claims a length of 18446744073709551614 at 0x...
  std::map<int, int> wild{{1, 2}};
  std::memset(static_cast<void *>(&wild), 0x55, sizeof wild);
  //? wild => {...} <cannot read memory at 0x55555555555555...
  Ring ring{ring, &ring, {}};
  words(ring.more)[0] = &ring, words(ring.more)[1] = words(ring.more)[2] = &ring + 1;
  //? ring => {self = {self = {self = ...
  //? ((char *)&ring)[0:1000000000000000] => ...
  std::abort();
}
