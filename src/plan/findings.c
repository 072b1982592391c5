/* The file is JSON: a format, its version, and a section for the machine that wrote it. A section
 * has the machine's name, its findings as an object from problem to configuration, and their
 * CRC-32. Other machines' sections are listed under "others". The store's keys are
 * "MACHINE\nPROBLEM". */
#include "plan/findings.h"

#include <stdatomic.h>
#include <string.h>
#include <zlib.h>

#include "base/document.h"
#include "base/lock.h"
#include "target/target.h"

enum { FORMAT_VERSION = 1, MOST_FILE_BYTES = 1024 * TW_MAX_FINDINGS };
static const char FORMAT[] = "tilewise findings";

static json_t *store; /* oldest first; under the lock */
static _Atomic int64_t epoch, loads;

typedef struct {
    char text[sizeof(tw_machine_name) + TW_FINDING_TEXT_BYTES];
} store_key;

static store_key key_for(const char *machine, const char *problem) {
    store_key key;
    snprintf(key.text, sizeof key.text, "%s\n%s", machine, problem);
    return key;
}

tw_status tw_recall_finding(tw_finding *finding) {
    tw_machine_name own;
    TW_TRY(tw_name_host(&own));
    tw_lock();
    const json_t *config = json_object_get(store, key_for(own.text, finding->problem).text);
    snprintf(finding->config, sizeof finding->config, "%s",
             config ? json_string_value(config) : "");
    tw_unlock();
    return TW_OK;
}

/* Adds `findings` to the store, and releases them. */
static tw_status keep_all(json_t *findings) {
    tw_lock();
    store = store ? store : json_object();
    const int failed = json_object_update(store, findings);
    while (json_object_size(store) > TW_MAX_FINDINGS)
        json_object_del(store, json_object_iter_key(json_object_iter(store)));
    json_decref(findings);
    epoch++;
    tw_unlock();
    return failed ? TW_FAIL(TW_ERROR_MEMORY, "out of memory for findings") : TW_OK;
}

tw_status tw_keep_finding(const tw_finding *finding) {
    tw_machine_name own;
    TW_TRY(tw_name_host(&own));
    return keep_all(json_pack("{ss}", key_for(own.text, finding->problem).text, finding->config));
}

int64_t tw_count_findings(void) {
    if (!epoch) /* every product asks, and most processes never have one */
        return 0;
    tw_lock();
    const size_t count = json_object_size(store);
    tw_unlock();
    return (int64_t)count;
}

int64_t tw_findings_epoch(void) {
    return epoch;
}

int64_t tw_findings_loads(void) {
    return loads;
}

void tw_findings_clear(void) {
    tw_lock();
    json_decref(store);
    store = NULL;
    epoch++;
    loads++;
    tw_unlock();
}

/* The XOR of the findings' CRCs, so their order does not matter. -1 if any is malformed. */
static json_int_t checksum_of(json_t *findings) {
    const char *problem;
    json_t *value;
    uLong sum = 0;
    json_object_foreach (findings, problem, value) {
        const char *config = json_string_value(value);
        if (!config || strlen(config) >= TW_FINDING_TEXT_BYTES ||
            strlen(problem) >= TW_FINDING_TEXT_BYTES)
            return -1;
        sum ^= crc32_z(crc32_z(0, (const Bytef *)problem, strlen(problem)), (const Bytef *)config,
                       strlen(config));
    }
    return json_is_object(findings) ? (json_int_t)sum : -1;
}

/* The store, regrouped as {machine: {problem: config}}. The machine `own` is always present. */
static json_t *by_machine(const char *own) {
    json_t *machines = json_pack("{s{}}", own), *config;
    const char *key;
    tw_lock();
    json_object_foreach (store, key, config) {
        const int length = (int)strcspn(key, "\n");
        tw_machine_name name;
        snprintf(name.text, sizeof name.text, "%.*s", length, key);
        if (!json_object_get(machines, name.text))
            tw_put(&machines, name.text, json_object());
        if (json_object_set_new(json_object_get(machines, name.text), key + length + 1,
                                json_copy(config)))
            tw_put(&machines, key, NULL);
    }
    tw_unlock();
    return machines;
}

static json_t *section_of(const char *machine, json_t *findings) {
    return json_pack("{ss sI sO}", "machine", machine, "checksum", checksum_of(findings),
                     "findings", findings);
}

tw_status tw_findings_save(const char *path) {
    TW_REQUIRE(path);
    tw_machine_name own;
    TW_TRY(tw_name_host(&own));
    json_t *machines = by_machine(own.text), *others = json_array(), *findings;
    json_t *document =
        json_pack("{ss si ss}", "format", FORMAT, "version", FORMAT_VERSION, "release", TW_VERSION);
    tw_merge(&document, section_of(own.text, json_object_get(machines, own.text)));
    const char *machine;
    json_object_foreach (machines, machine, findings)
        if (strcmp(machine, own.text) != 0)
            tw_append(&others, section_of(machine, findings));
    tw_put(&document, "others", others);
    json_decref(machines);
    char *text;
    TW_TRY(tw_write_document(document, TW_JSON, &text));
    const tw_status status = tw_text_write(path, text);
    tw_text_free(text);
    return status;
}

static const char *text_at(const json_t *document, const char *key) {
    return json_string_value(json_object_get(document, key));
}

/* -1 if there is none. */
static json_int_t count_at(const json_t *document, const char *key) {
    const json_t *value = json_object_get(document, key);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static tw_status take_section(json_t *section, json_t **taken) {
    const char *machine = text_at(section, "machine"), *problem;
    const json_int_t checksum = count_at(section, "checksum");
    json_t *findings = json_object_get(section, "findings"), *config;
    if (!machine || strcspn(machine, "\n") < strlen(machine) ||
        strlen(machine) >= sizeof(tw_machine_name) || checksum < 0 ||
        checksum != checksum_of(findings))
        return TW_FAIL(TW_ERROR_FORMAT,
                       "it is damaged: a field is missing, or the checksum is wrong");
    json_object_foreach (findings, problem, config)
        tw_put(taken, key_for(machine, problem).text, json_copy(config));
    return TW_OK;
}

static tw_status take_document(json_t *document) {
    const char *format = text_at(document, "format");
    const json_int_t version = count_at(document, "version");
    if (!format || strcmp(format, FORMAT) != 0 || version < 0)
        return TW_FAIL(TW_ERROR_FORMAT, "this is not a file of findings");
    if (version != FORMAT_VERSION)
        return TW_FAIL(TW_ERROR_FORMAT,
                       "its format has version %lld, and this release reads version %d",
                       (long long)version, FORMAT_VERSION);
    json_t *others = json_object_get(document, "others");
    if (others && !json_is_array(others))
        return TW_FAIL(TW_ERROR_FORMAT, "it is damaged: \"others\" is not a list");
    json_t *taken = json_object();
    tw_status status = TW_OK;
    for (size_t i = 0; status == TW_OK && i <= json_array_size(others); i++)
        status = take_section(i < json_array_size(others) ? json_array_get(others, i) : document,
                              &taken);
    if (status == TW_OK && (status = keep_all(json_incref(taken))) == TW_OK)
        loads++;
    json_decref(taken);
    return status;
}

tw_status tw_findings_load(const char *path) {
    TW_REQUIRE(path);
    json_t *document;
    TW_TRY(tw_read_document(path, MOST_FILE_BYTES, &document));
    const tw_status status = take_document(document);
    json_decref(document);
    return status == TW_OK ? TW_OK : TW_FAIL(status, "%s: %s", path, tw_last_error());
}
