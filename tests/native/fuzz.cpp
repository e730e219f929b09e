// Runs the JPEG parser over mutated files and seek tables: fuzz SEED ROUNDS FILE...
//
// Each input lies in a block of exactly its size, so that the address sanitizer sees any read beyond it.
#include <cstdio>
#include <fstream>
#include <random>
#include <sstream>

#include "../../native/jpeg/damage.hpp"
#include "../../native/jpeg/seek_table.hpp"

using namespace framedex;
using namespace framedex::jpeg;

namespace {

std::mt19937_64 generator;
long cuts = 0, cuts_with_tables = 0, refusals = 0;

std::size_t below(std::size_t limit) { return limit ? generator() % limit : 0; }

struct Exactly {
    std::vector<char> block;

    explicit Exactly(std::string_view bytes) : block(bytes.begin(), bytes.end()) {}
    operator std::string_view() const { return {block.data(), block.size()}; }
};

// Half of the changes go to the first bytes, where the header is.
std::string mutated(std::string bytes) {
    constexpr char telling[] = "\x00\x01\x0f\x10\x11\x22\x44\x7f\x80\xc0\xc4\xd0\xd9\xda\xdd\xff";
    for (std::size_t changes = below(4); changes-- && !bytes.empty();) {
        const std::size_t at = below(below(2) ? std::min<std::size_t>(bytes.size(), 700) : bytes.size());
        switch (below(8)) {
            case 0:
                bytes.erase(at, below(2) ? below(16) : bytes.npos);
                break;
            case 1:
                bytes.insert(at, bytes.substr(below(bytes.size()), below(200)));
                break;
            case 2:
                bytes.replace(at, 0, below(300), telling[below(16)]);
                break;
            case 3:
            case 4:
                bytes[at] = telling[below(16)];
                break;
            default:
                bytes[at] = char(bytes[at] ^ 1 << below(8));
        }
    }
    return bytes;
}

Region any_mcus(const Header& header) {
    const int step = 1 << below(4), width = divided_up(header.width, step), height = divided_up(header.height, step);
    const int left = int(below(width)), top = int(below(height));
    return mcus_under(
        header, {left, top, left + 1 + int(below(width - left + 1)), top + 1 + int(below(height - top + 1))}, step);
}

// Whatever it was cut from, an excerpt must be a sound JPEG of its region's size.
long count_if_sound(const std::optional<Excerpt>& excerpt) {
    if (!excerpt) return 0;
    const auto header = Header::of(excerpt->file);
    if (!header || header->width != excerpt->region.width() || header->height != excerpt->region.height()) std::abort();
    return 1;
}

std::string table_of(const Header& header, std::string_view file) {
    return SeekTable::make(header, file, below(4000), [](std::string_view, std::uint32_t) { return 0U; });
}

void try_file(std::string_view file) {
    std::string out;
    const auto header = Header::of(file);
    const auto excerpt = header ? cut(*header, file, any_mcus(*header), out) : std::nullopt;
    cuts += count_if_sound(excerpt);
    refusals += !excerpt;
    const char* const damage = DamageFinder::find(file);
    if (!excerpt) return;
    // The two walks must agree. A cut does not look at a lone component's sampling, and leaves that to libjpeg.
    const int sampling = byte_at(header->frame, 11);
    if (damage && sampling >> 4 && sampling & 15) std::abort();
    const auto own = Header::of(out);
    if (!Walker::over(*own, unstuffed(std::string_view(out).substr(own->length)))->ends_with_the_data()) std::abort();
    table_of(*header, file);
}

// A pack's checksums are no defence against a pack that was made to deceive.
void try_table(std::string_view file, std::string_view table_bytes) {
    std::string out;
    const auto header = Header::of(file);
    const auto table = header ? SeekTable::of(*header, table_bytes) : std::nullopt;
    if (!table) return;
    const Region mcus = any_mcus(*header);
    const Band band = table->band(int(below(mcus.top + 1)), mcus.bottom);
    if (band.start > band.stop || band.stop > std::int64_t(file.size())) return;
    cuts_with_tables +=
        count_if_sound(table->cut(band, Exactly(file.substr(band.start, band.stop - band.start)), mcus, out));
}

}  // namespace

int main(int count, char** arguments) {
    generator.seed(std::stoul(arguments[1]));
    std::vector<std::string> files;
    for (int at = 3; at < count; ++at) {
        std::ostringstream bytes;
        bytes << std::ifstream(arguments[at], std::ios::binary).rdbuf();
        files.push_back(bytes.str());
    }
    for (long round = std::stol(arguments[2]); round--;) {
        const std::string& file = files[below(files.size())];
        const Exactly changed(mutated(file));
        try_file(changed);
        if (const auto header = Header::of(file)) {
            try_table(below(2) ? changed : std::string_view(file), Exactly(mutated(table_of(*header, file))));
        }
    }
    std::printf("%ld %ld %ld\n", cuts, cuts_with_tables, refusals);
}
