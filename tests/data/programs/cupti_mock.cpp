// CUPTI's two functions, and one through which a test plays the driver's part.
#include <set>
using Callback = void (*)(void*, int, int, const void*);
static Callback subscriber;
static std::set<int> enabled;
extern "C" int cuptiSubscribe(void** handle, Callback callback, void*) { *handle = &subscriber; subscriber = callback; return 0; }
extern "C" int cuptiEnableCallback(int on, void*, int domain, int id) { on ? (void)enabled.insert(domain << 16 | id) : (void)enabled.erase(domain << 16 | id); return 0; }
extern "C" void notify(int domain, int id, const void* data) { if (enabled.count(domain << 16 | id)) subscriber(nullptr, domain, id, data); }
