/* A headless Vulkan program that shares its memory and semaphores with sennet. Its objects go with the process. */
#include <vulkan/vulkan.h>

#include "pictures.h"

#define VK_OK(call) expect_success(__LINE__, #call, call)
#define VK(type, name, ...) (&(type){.sType = VK_STRUCTURE_TYPE_##name, __VA_ARGS__})
#define OPAQUE_MEMORY VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
#define OPAQUE_SEMAPHORE VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT

static VkPhysicalDevice gpu;
static VkDevice vulkan;
static uint32_t family;
static VkQueue queue;
static VkCommandPool pool;
static VkBuffer staging;
static uint32_t *staged; /* the staging buffer's bytes */

/* A buffer or an image, with both Vulkan's handle and sennet's. */
struct shared {
    VkBuffer buffer;
    VkImage image;
    sn_buffer our_buffer;
    sn_array our_array;
};

static void expect_success(int line, const char *call, VkResult result) {
    if (result != VK_SUCCESS)
        fail_test(__FILE__, line, "%.40s gave %d", call, result);
}

static VkPhysicalDevice find_gpu(void) {
    VkInstance instance;
    VkPhysicalDevice all[32];
    uint32_t count = COUNT_OF(all);
    sn_device_info info = {sizeof info};
    OK(sn_device_describe(device, &info));
    const VkApplicationInfo *application = VK(VkApplicationInfo, APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2);
    VK_OK(vkCreateInstance(VK(VkInstanceCreateInfo, INSTANCE_CREATE_INFO, .pApplicationInfo = application), NULL,
                           &instance));
    VK_OK(vkEnumeratePhysicalDevices(instance, &count, all));
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceIDProperties id = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
        vkGetPhysicalDeviceProperties2(all[i],
                                       VK(VkPhysicalDeviceProperties2, PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &id));
        if (memcmp(id.deviceUUID, &info.uuid, sizeof info.uuid) == 0)
            return all[i];
    }
    fail_test(__FILE__, __LINE__, "none of Vulkan's %u devices is the GPU; check VK_DRIVER_FILES", count);
}

static VkDeviceMemory allocate(VkMemoryRequirements needs, VkMemoryPropertyFlags flags, const void *next) {
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(gpu, &memory);
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) || (memory.memoryTypes[type].propertyFlags & flags) != flags)
        CHECK(++type < memory.memoryTypeCount);
    VkDeviceMemory made;
    VK_OK(
        vkAllocateMemory(vulkan, VK(VkMemoryAllocateInfo, MEMORY_ALLOCATE_INFO, next, needs.size, type), NULL, &made));
    return made;
}

static VkBuffer new_vulkan_buffer(const void *next, VkMemoryRequirements *needs) {
    VkBuffer buffer;
    VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    VK_OK(vkCreateBuffer(vulkan, VK(VkBufferCreateInfo, BUFFER_CREATE_INFO, next, 0, PICTURE_SIZE, usage), NULL,
                         &buffer));
    vkGetBufferMemoryRequirements(vulkan, buffer, needs);
    return buffer;
}

static void start(void) {
    need_image_kernels();
    gpu = find_gpu();
    VkQueueFamilyProperties families[16];
    uint32_t count = COUNT_OF(families);
    vkGetPhysicalDeviceQueueFamilyProperties(gpu, &count, families);
    while (!(families[family].queueFlags & (VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT)))
        CHECK(++family < count);
    const char *extensions[] = {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME, VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME};
    const VkDeviceCreateInfo *info = VK(
        VkDeviceCreateInfo, DEVICE_CREATE_INFO,
        .pNext = VK(VkPhysicalDeviceVulkan12Features, PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .timelineSemaphore = true),
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = VK(VkDeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, NULL, 0, family, 1, &(float){1}),
        .enabledExtensionCount = COUNT_OF(extensions), .ppEnabledExtensionNames = extensions);
    VK_OK(vkCreateDevice(gpu, info, NULL, &vulkan));
    vkGetDeviceQueue(vulkan, family, 0, &queue);
    VK_OK(vkCreateCommandPool(vulkan, VK(VkCommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO, NULL, 0, family), NULL,
                              &pool));
    VkMemoryRequirements needs;
    staging = new_vulkan_buffer(NULL, &needs);
    VkDeviceMemory memory =
        allocate(needs, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, NULL);
    VK_OK(vkBindBufferMemory(vulkan, staging, memory, 0));
    VK_OK(vkMapMemory(vulkan, memory, 0, VK_WHOLE_SIZE, 0, (void **)&staged));
}

static VkDeviceMemory allocate_and_export(VkMemoryRequirements needs, const void *next, int *fd) {
    VkDeviceMemory memory = allocate(needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                                     VK(VkExportMemoryAllocateInfo, EXPORT_MEMORY_ALLOCATE_INFO, next, OPAQUE_MEMORY));
    PFN_vkGetMemoryFdKHR get_fd = (PFN_vkGetMemoryFdKHR)vkGetDeviceProcAddr(vulkan, "vkGetMemoryFdKHR");
    VK_OK(get_fd(vulkan, VK(VkMemoryGetFdInfoKHR, MEMORY_GET_FD_INFO_KHR, NULL, memory, OPAQUE_MEMORY), fd));
    return memory;
}

static struct shared share_buffer(void) {
    VkMemoryRequirements needs;
    struct shared shared = {new_vulkan_buffer(
        VK(VkExternalMemoryBufferCreateInfo, EXTERNAL_MEMORY_BUFFER_CREATE_INFO, NULL, OPAQUE_MEMORY), &needs)};
    const sn_external_options *options = OPTIONS(sn_external_options, .offset = 64 * KiB);
    int fd;
    needs.size += options->offset;
    VK_OK(vkBindBufferMemory(vulkan, shared.buffer, allocate_and_export(needs, NULL, &fd), options->offset));
    OK(sn_external_import_buffer(device, fd, needs.size, options, &shared.our_buffer));
    EQUAL(close(fd), 0);
    return shared;
}

static struct shared share_image(void) {
    struct shared shared = {0};
    const VkImageCreateInfo *info = VK(
        VkImageCreateInfo, IMAGE_CREATE_INFO,
        .pNext = VK(VkExternalMemoryImageCreateInfo, EXTERNAL_MEMORY_IMAGE_CREATE_INFO, NULL, OPAQUE_MEMORY),
        .imageType = VK_IMAGE_TYPE_2D, .format = VK_FORMAT_R8G8B8A8_UNORM, .extent = {PICTURE_WIDTH, PICTURE_HEIGHT, 1},
        .mipLevels = 1, .arrayLayers = 1, .samples = VK_SAMPLE_COUNT_1_BIT, .tiling = VK_IMAGE_TILING_OPTIMAL,
        .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT | VK_IMAGE_USAGE_SAMPLED_BIT |
                 VK_IMAGE_USAGE_STORAGE_BIT);
    VK_OK(vkCreateImage(vulkan, info, NULL, &shared.image));
    VkMemoryRequirements needs;
    vkGetImageMemoryRequirements(vulkan, shared.image, &needs);
    int fd;
    const void *dedicated = VK(VkMemoryDedicatedAllocateInfo, MEMORY_DEDICATED_ALLOCATE_INFO, NULL, shared.image);
    VK_OK(vkBindImageMemory(vulkan, shared.image, allocate_and_export(needs, dedicated, &fd), 0));
    OK(sn_external_import_array(device, fd, needs.size, PICTURE, OPTIONS(sn_external_options, .dedicated = true),
                                &shared.our_array));
    EQUAL(close(fd), 0);
    return shared;
}

static VkSemaphore export_semaphore(sn_semaphore_kind kind, int *fd) {
    VkSemaphoreType type = kind == SN_SEMAPHORE_TIMELINE ? VK_SEMAPHORE_TYPE_TIMELINE : VK_SEMAPHORE_TYPE_BINARY;
    const void *next = VK(VkExportSemaphoreCreateInfo, EXPORT_SEMAPHORE_CREATE_INFO,
                          VK(VkSemaphoreTypeCreateInfo, SEMAPHORE_TYPE_CREATE_INFO, NULL, type), OPAQUE_SEMAPHORE);
    VkSemaphore semaphore;
    VK_OK(vkCreateSemaphore(vulkan, VK(VkSemaphoreCreateInfo, SEMAPHORE_CREATE_INFO, next), NULL, &semaphore));
    PFN_vkGetSemaphoreFdKHR get_fd = (PFN_vkGetSemaphoreFdKHR)vkGetDeviceProcAddr(vulkan, "vkGetSemaphoreFdKHR");
    VK_OK(
        get_fd(vulkan, VK(VkSemaphoreGetFdInfoKHR, SEMAPHORE_GET_FD_INFO_KHR, NULL, semaphore, OPAQUE_SEMAPHORE), fd));
    return semaphore;
}

static VkSemaphore share_semaphore(sn_semaphore_kind kind, sn_semaphore *ours) {
    int fd;
    VkSemaphore semaphore = export_semaphore(kind, &fd);
    OK(sn_external_import_semaphore(device, fd, kind, ours));
    EQUAL(close(fd), 0);
    return semaphore;
}

/* Passes the memory between queue families, one of which may be CUDA, and lets the host see all writes so far. */
static void hand_over(VkCommandBuffer commands, const struct shared *shared, VkImageLayout layout, uint32_t from,
                      uint32_t to) {
    VkAccessFlags any = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    vkCmdPipelineBarrier(
        commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, NULL,
        shared->buffer ? 1 : 0,
        VK(VkBufferMemoryBarrier, BUFFER_MEMORY_BARRIER, NULL, any, any, from, to, shared->buffer, 0, VK_WHOLE_SIZE),
        shared->image ? 1 : 0,
        VK(VkImageMemoryBarrier, IMAGE_MEMORY_BARRIER, NULL, any, any, layout, VK_IMAGE_LAYOUT_GENERAL, from, to,
           shared->image, {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}));
    vkCmdPipelineBarrier(
        commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
        VK(VkMemoryBarrier, MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT), 0, NULL, 0,
        NULL);
}

/* Copies from the staging buffer and then signals, or waits and then copies to it. */
static VkFence submit_copy(const struct shared *shared, bool to_shared, VkSemaphore semaphore, uint64_t value) {
    VkCommandBuffer commands;
    VK_OK(vkAllocateCommandBuffers(
        vulkan,
        VK(VkCommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO, NULL, pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1),
        &commands));
    VK_OK(vkBeginCommandBuffer(commands, VK(VkCommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO, NULL)));
    hand_over(commands, shared, to_shared ? VK_IMAGE_LAYOUT_UNDEFINED : VK_IMAGE_LAYOUT_GENERAL,
              to_shared ? family : VK_QUEUE_FAMILY_EXTERNAL, family);
    VkBufferImageCopy texels = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
                                .imageExtent = {PICTURE_WIDTH, PICTURE_HEIGHT, 1}};
    if (shared->buffer)
        vkCmdCopyBuffer(commands, to_shared ? staging : shared->buffer, to_shared ? shared->buffer : staging, 1,
                        &(VkBufferCopy){.size = PICTURE_SIZE});
    else if (to_shared)
        vkCmdCopyBufferToImage(commands, staging, shared->image, VK_IMAGE_LAYOUT_GENERAL, 1, &texels);
    else
        vkCmdCopyImageToBuffer(commands, shared->image, VK_IMAGE_LAYOUT_GENERAL, staging, 1, &texels);
    hand_over(commands, shared, VK_IMAGE_LAYOUT_GENERAL, family, to_shared ? VK_QUEUE_FAMILY_EXTERNAL : family);
    VK_OK(vkEndCommandBuffer(commands));

    VkFence fence;
    VK_OK(vkCreateFence(vulkan, VK(VkFenceCreateInfo, FENCE_CREATE_INFO, NULL), NULL, &fence));
    const void *values =
        VK(VkTimelineSemaphoreSubmitInfo, TIMELINE_SEMAPHORE_SUBMIT_INFO, NULL, !to_shared, &value, to_shared, &value);
    VK_OK(vkQueueSubmit(queue, 1,
                        VK(VkSubmitInfo, SUBMIT_INFO, values, !to_shared, &semaphore,
                           &(VkPipelineStageFlags){VK_PIPELINE_STAGE_ALL_COMMANDS_BIT}, 1, &commands, to_shared,
                           &semaphore),
                        fence));
    return fence;
}

/* The host waits only at the end of a round. The kernel that writes is delayed, so Vulkan must really wait for it. */
static void go_both_ways(struct shared shared, sn_semaphore_kind kind) {
    SN_SCOPED sn_semaphore filled = {0}, painted = {0};
    SN_SCOPED sn_buffer seen = new_buffer(SN_MEMORY_DEVICE, PICTURE_SIZE);
    SN_SCOPED sn_texture texture = {0};
    bool is_timeline = kind == SN_SEMAPHORE_TIMELINE;
    VkSemaphore their_filled = share_semaphore(kind, &filled);
    VkSemaphore their_painted = is_timeline ? their_filled : share_semaphore(kind, &painted);
    if (shared.image)
        OK(sn_texture_create(shared.our_array, NULL, &texture));
    for (unsigned seed = 1; seed <= 3; seed += 2) {
        uint64_t first = is_timeline ? seed : 0, second = is_timeline ? seed + 1 : 0;
        draw_picture(staged, seed);
        submit_copy(&shared, true, their_filled, first);
        OK(sn_stream_wait_semaphore(stream, filled, first));
        if (shared.image) {
            scan(seen, texture, stream);
            delay_stream(stream, 50000);
            paint(shared.our_array, seed + 1, stream);
        } else {
            SN_SCOPED sn_buffer picture = slice_of(shared.our_buffer, 0, PICTURE_SIZE);
            OK(sn_buffer_copy(seen, picture, stream));
            delay_stream(stream, 50000);
            write_pattern(picture, seed + 1, stream);
        }
        OK(sn_semaphore_signal(is_timeline ? filled : painted, second, stream));
        VkFence fence = submit_copy(&shared, false, their_painted, second);
        VK_OK(vkWaitForFences(vulkan, 1, &fence, true, PATIENCE * MILLISECOND));
        EXPECT_PICTURE(pixels_in(seen), seed);
        EXPECT_PICTURE(staged, seed + 1);
    }
    OK(sn_release(shared.our_buffer) | sn_release(shared.our_array));
}

/* Waits for the driver's clean-up, so that a failure in it fails the test. */
static void finish(void) {
    OK(sn_stream_synchronize(stream, PATIENCE));
    reclaimer_flush();
    OK(sn_device_synchronize(device));
}

TEST(vulkan_buffer_goes_both_ways_on_a_timeline) {
    start();
    go_both_ways(share_buffer(), SN_SEMAPHORE_TIMELINE);
    finish();
}

TEST(vulkan_buffer_goes_both_ways_on_binary_semaphores) {
    start();
    go_both_ways(share_buffer(), SN_SEMAPHORE_BINARY);
    finish();
}

TEST(vulkan_image_goes_both_ways_on_a_timeline) {
    start();
    go_both_ways(share_image(), SN_SEMAPHORE_TIMELINE);
    finish();
}

TEST(vulkan_timeline_holds_a_stream_until_its_value) {
    start();
    sn_semaphore ours;
    VkSemaphore theirs = share_semaphore(SN_SEMAPHORE_TIMELINE, &ours);
    OK(sn_stream_wait_semaphore(stream, ours, 2));
    OK(sn_semaphore_signal(ours, 3, stream));
    OK(sn_release(ours));
    for (uint64_t value = 1; value <= 2; value++) {
        VK_OK(vkSignalSemaphore(vulkan, VK(VkSemaphoreSignalInfo, SEMAPHORE_SIGNAL_INFO, NULL, theirs, value)));
        EQUAL(sn_stream_synchronize(stream, value == 1 ? 50 : PATIENCE), value == 1 ? SN_TIMEOUT : SN_OK);
    }
    VK_OK(vkWaitSemaphores(vulkan, VK(VkSemaphoreWaitInfo, SEMAPHORE_WAIT_INFO, NULL, 0, 1, &theirs, &(uint64_t){3}),
                           PATIENCE * MILLISECOND));
    finish();
}

TEST(vulkan_import_refuses_other_descriptors_and_leaves_them_open) {
    need_gpu("the software device imports nothing");
    CLOSED int fd = FD_OPEN(open("/dev/null", O_RDWR));
    size_t before = 0;
    for (int round = 0; round < 3; round++) {
        before = count_descriptors();
        FAILS(SN_INVALID_ARGUMENT, "not what Vulkan",
              sn_external_import_buffer(device, fd, 2 * MiB, NULL, &(sn_buffer){0}));
        FAILS(SN_INVALID_ARGUMENT, "not what Vulkan",
              sn_external_import_semaphore(device, fd, SN_SEMAPHORE_TIMELINE, &(sn_semaphore){0}));
    }
    EQUAL(count_descriptors(), before);
    EQUAL(fcntl(fd, F_GETFD), 0);
}

static struct shared drawn;
static VkSemaphore drawn_timeline;

static void draw(uint64_t after, uint64_t then) {
    VkFence fence = submit_copy(&drawn, false, drawn_timeline, after);
    VK_OK(vkWaitForFences(vulkan, 1, &fence, true, PATIENCE * MILLISECOND));
    EXPECT_PICTURE(staged, (unsigned)after - 1);
    VK_OK(vkSignalSemaphore(vulkan, VK(VkSemaphoreSignalInfo, SEMAPHORE_SIGNAL_INFO, NULL, drawn_timeline, then)));
}

TEST(vulkan_loop_in_the_manual_draws_each_frame) {
    start();
    VkMemoryRequirements needs;
    int memory_fd, semaphore_fd;
    drawn.buffer = new_vulkan_buffer(
        VK(VkExternalMemoryBufferCreateInfo, EXTERNAL_MEMORY_BUFFER_CREATE_INFO, NULL, OPAQUE_MEMORY), &needs);
    VK_OK(vkBindBufferMemory(vulkan, drawn.buffer, allocate_and_export(needs, NULL, &memory_fd), 0));
    drawn_timeline = export_semaphore(SN_SEMAPHORE_TIMELINE, &semaphore_fd);
    SN_SCOPED sn_buffer buffer = {0};
    SN_SCOPED sn_semaphore timeline = {0};
    sn_kernel simulate = kernel_named("write_pattern");
    sn_launch_config config = {sizeof config, .grid = {4}, .block = {256}};
    size_t allocation_size = needs.size, count = PICTURE_PIXELS, frames = 3;
#include "manual/vulkan.1.c"
    finish();
}
