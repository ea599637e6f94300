// Waits that the C++ library builds.
#include <condition_variable>
#include <future>
#include <latch>
#include <memory>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

struct Tile {
  int cells = 0;
  std::mutex guard;
};

struct Grid {
  std::vector<Tile> tiles{4};
  std::shared_mutex layout;

  void refine(int index) {
    std::lock_guard<std::mutex> lock(tiles[index].guard);
    std::jthread([&] { std::lock_guard<std::mutex> again(tiles[index].guard); });
  }

  void reshape() {
    std::unique_lock lock(layout);
    std::jthread([this] { look(); });
  }

  void look() { std::shared_lock lock(layout); }
};

int table_size() {
  static int size = std::async(std::launch::async, table_size).get();
  return size;
}

int main(int, char **argv) {
  std::string wanted = argv[1];
  auto grid = std::make_unique<Grid>();
  std::promise<int> answer;
  std::latch arrived(2);
  if (wanted == "mutex") grid->refine(2);
  if (wanted == "shared") grid->reshape();
  if (wanted == "future") answer.get_future().wait();
  if (wanted == "latch") arrived.arrive_and_wait();
  if (wanted == "static") table_size();
}
